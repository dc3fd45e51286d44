//! Random programs over several queues give what running them one step at a time gives.

use wakeline::{Device, Gate, Result};
use wakeline_tests::{Random, on_every_device};

use crate::{Step, pattern};

const LEN: usize = 2000;

async fn run_program(device: &Device, step: &Step, seed: u64) -> Result<()> {
    let mut random = Random::new(seed);
    let queues = [device.queue()?, device.queue()?, device.queue()?];
    let mut buffers = device.alloc::<u32>(4 * LEN)?.split(&[LEN; 4])?;
    let mut model = vec![vec![0; LEN]; 4];
    let (mut gates, mut downloads) = (Vec::new(), Vec::new());

    for turn in 0..120 {
        let (queue, to) = (&queues[random.below(3)], random.below(4));
        let from = (to + 1 + random.below(3)) % 4;
        let (len, [x, y]) = (random.below(LEN + 1), buffers.get_disjoint_mut([from, to]).unwrap());
        let [source, target] = [(); 2].map(|()| random.below(LEN - len + 1)).map(|start| start..start + len);
        let source_values = model[from][source.clone()].to_vec();
        let (x, model_y) = (x.slice(source)?, &mut model[to][target.clone()]);
        match random.below(9) {
            0..3 => {
                step.apply(queue, x, y.slice_mut(target)?, turn as u32)?;
                Step::on_host(&source_values, model_y, turn as u32);
            }
            3 => {
                queue.copy(x, y.slice_mut(target)?)?;
                model_y.copy_from_slice(&source_values);
            }
            4 => {
                queue.upload(pattern(len, turn), y.slice_mut(target)?)?;
                model_y.copy_from_slice(&pattern(len, turn));
            }
            5 => downloads.push((queue.download(x)?, source_values)),
            6 => (*y, model[to]) = (device.alloc(LEN)?, vec![0; LEN]),
            7 => {
                let gate = Gate::new();
                queue.wait(&gate.event())?;
                gates.push(gate);
            }
            _ if gates.is_empty() => {}
            _ => gates.swap_remove(random.below(gates.len())).open(),
        }
    }
    for (buffer, values) in buffers.into_iter().zip(model) {
        downloads.push((queues[0].download(&buffer)?, values));
    }
    gates.into_iter().for_each(Gate::open);
    for (download, expected) in downloads {
        assert!(*download.await? == expected, "the program of seed {seed} went wrong");
    }
    Ok(())
}

#[test]
fn random_programs_match_serial_execution() {
    on_every_device(async |device| {
        let step = Step::load(&device).await?;
        for seed in 0..40 {
            run_program(&device, &step, seed).await?;
        }
        Ok(())
    });
}
