//! Traces of several ranks, as Perfetto gets them.

use std::collections::HashMap;

use serde_json::Value;
use wakeline_tests::{on_every_backend, on_every_device, on_ranks};

use crate::{Step, pattern, refusal};

#[test]
fn a_gathered_trace_has_each_ranks_messages_and_no_thread_overlaps_itself() {
    on_every_backend(|backend| {
        let mut traces = on_ranks(backend, 2, async |comm| {
            let (device, peer) = (comm.device(), 1 - comm.rank());
            let (queue, step) = (device.queue()?.named("a \"main\" queue"), Step::load(device).await?);
            let (mut x, mut y, mut z) =
                (device.alloc(10)?, queue.upload_new(pattern(10, 1))?, device.alloc::<u8>(3)?);
            let tracing = device.trace()?;
            let receives = comm.receive(peer, 5, &mut x)?.event().and(comm.receive(peer, 6, &mut z)?.event());
            let sends =
                comm.send(peer, 5, &y)?.event().and(comm.send(peer, 6, &device.alloc::<u8>(3)?)?.event());
            step.apply(&queue, &x, &mut y, 1)?.and(receives).and(sends).await?;
            tracing.finish().await?.gather(&comm).await
        })?;

        assert!(traces[1].is_none());
        let (trace, mut text) = (traces.remove(0).unwrap(), Vec::new());
        for rank in 0..2 {
            let name = format!("receive from rank {} (tag 5)", 1 - rank);
            let receive = trace.spans().iter().find(|span| span.rank == rank && span.name == name).unwrap();
            assert_eq!((&*receive.lane, receive.bytes), ("messages", Some(40)));
        }
        trace.write_json(&mut text).unwrap();
        let file: Value = serde_json::from_slice(&text).unwrap();
        let of_kind =
            |kind| file["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == kind);
        assert_eq!(of_kind("X").count(), trace.spans().len());
        assert_eq!(of_kind("M").filter(|event| event["args"]["name"] == "a \"main\" queue").count(), 2);
        let mut ends = HashMap::new();
        for event in of_kind("X") {
            let [start, length] = ["ts", "dur"].map(|key| event[key].as_f64().unwrap());
            assert!(
                ends.insert(event["tid"].as_u64(), start + length).is_none_or(|end| end <= start + 1e-4),
                "{event}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_device_has_one_trace_at_a_time_and_it_sees_only_its_own_stretch() {
    on_every_device(async |device| {
        let (queue, abandoned) = (device.queue()?, device.trace()?);
        let x = queue.upload_new(pattern(10, 1))?;
        assert_eq!(refusal(device.trace()), "this device is being traced already");
        drop(abandoned);

        let tracing = device.trace()?;
        (0..300).try_for_each(|_| queue.download(&x).map(drop))?;
        let trace = tracing.finish().await?;

        assert_eq!((trace.spans().len(), trace.omitted()), (300, 0));
        assert!(
            trace.spans().windows(2).all(|pair| pair[0].end <= pair[1].start && pair[1].name == "download")
        );
        Ok(())
    });
}
