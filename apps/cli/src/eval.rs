//! `wakeline eval`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use serde_json::json;
use wakeline::comm::Communicator;
use wakeline::{Result, Space};
use wakeline_arrays::{Array, Complex, DType, Devices, Formula, math};

use crate::files::{ReadOptions, Takes};
use crate::job::Job;
use crate::report::{Report, backend_line, progress, wrong_usage};

#[derive(Args)]
pub(crate) struct EvalOptions {
    /// A formula of the named arrays, in NumPy's spelling, perhaps after assignments that end in `;`
    #[arg(allow_hyphen_values = true)]
    expression: String,

    /// An array, as .npy, text, CSV or Matrix Market
    #[arg(value_name = "NAME=FILE", value_parser = named_file)]
    inputs: Vec<(String, PathBuf)>,

    /// Write the result to this .npy file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    budget: Budget,

    #[command(flatten)]
    reading: ReadOptions,
}

#[derive(Args)]
pub(crate) struct Budget {
    /// The most memory on each rank's device; what does not fit streams from the host
    #[arg(long, value_name = "SIZE", value_parser = crate::size::parse)]
    device_memory: Option<usize>,
}

impl Budget {
    pub(crate) fn set(&self, comm: &Communicator) {
        comm.device().set_budget(Space::Device, self.device_memory.map(|bytes| bytes as u64));
    }
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text
        .split_once('=')
        .filter(|(_, path)| !path.is_empty())
        .ok_or("expected NAME=FILE, such as a=a.npy")?;
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    is_name
        .then(|| (name.into(), path.into()))
        .ok_or("a name has letters, digits and `_`, and does not start with a digit")
}

pub(crate) fn run(job: &mut Job, options: &EvalOptions) -> Result<Report> {
    let names: Vec<_> = options.inputs.iter().map(|(name, _)| name.as_str()).collect();
    if let Some(at) = (0..names.len()).find(|&at| names[..at].contains(&names[at])) {
        wrong_usage(&format!("two arrays are named `{}`", names[at]));
    }
    let formula = Formula::parse(&options.expression, &names)?;
    job.files.read_by(&options.reading);
    let declare = |(name, path): &(String, PathBuf)| job.files.input(name, path, Takes::AllFlags);
    let files: Vec<_> = options.inputs.iter().map(declare).collect();
    job.files.output("--output", options.output.as_ref(), None);
    job.run(async |comm| {
        options.budget.set(&comm);
        let devices = Devices::of_ranks(&comm).await?;
        let bar = progress(comm.rank() == 0, 3).with_message("loading");
        let mut arrays = HashMap::new();
        for (&name, file) in names.iter().zip(&files).filter(|(name, _)| formula.uses(name)) {
            arrays.insert(name.into(), Array::load(&devices, file).await?);
        }
        devices.finish().await?;

        bar.inc(1);
        bar.set_message("evaluating");
        comm.barrier()?.await?;
        let start = Instant::now();
        let result = formula.run(&devices, &mut arrays).await?;
        devices.finish().await?;
        let traffic = devices.traffic();
        let all = comm.allgather_value([traffic.uploaded, traffic.between_shards]).await?;
        let seconds = start.elapsed().as_secs_f64();
        let [uploaded, exchanged] = [0, 1].map(|kind| all.iter().map(|own| own[kind]).sum::<u64>());
        bar.inc(1);
        bar.set_message("writing");
        if let Some(path) = &options.output {
            result.save(path).await?;
        }

        let info = comm.device().info();
        let shape = result.shape();
        let dtype = result.dtype();
        let json = json!({
            "backend": info.backend, "ranks": comm.size(), "device": info.name, "shape": shape, "dtype": dtype.to_string(),
            "seconds": seconds, "bytes_uploaded": uploaded, "bytes_exchanged": exchanged,
        });
        let mut text = vec![backend_line(&comm), format!("result   {shape:?} of {dtype}")];
        if shape.is_empty() {
            text.push(format!("value    {}", single_value(&result).await?));
        }
        text.push(format!("time     {seconds:.4} s"));
        Ok(Report::new(json, text.join("\n")))
    })
}

async fn single_value(array: &Array) -> Result<String> {
    let wide = async |dtype| math::cast(array, dtype).eval().await;
    Ok(match array.dtype() {
        DType::F16 => format!("{:?}", wide(DType::F32).await?.to_vec::<f32>().await?[0]),
        DType::F32 => format!("{:?}", array.to_vec::<f32>().await?[0]),
        DType::F64 => format!("{:?}", array.to_vec::<f64>().await?[0]),
        DType::C64 => array.to_vec::<Complex<f32>>().await?[0].to_string(),
        DType::C128 => array.to_vec::<Complex<f64>>().await?[0].to_string(),
        DType::U64 => array.to_vec::<u64>().await?[0].to_string(),
        _ => wide(DType::I64).await?.to_vec::<i64>().await?[0].to_string(),
    })
}
