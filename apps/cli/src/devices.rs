//! `wakeline devices`.

use serde_json::json;
use wakeline::{Result, Trace};

use crate::job::Job;
use crate::report::Report;

pub(crate) fn run(job: &Job) -> Result<Report> {
    let chosen = job.selection()?.backend();
    job.trace_file()?.map_or(Ok(()), |file| file.write(&Trace::default()))?;
    let (mut devices, mut unavailable, mut text) = (Vec::new(), Vec::new(), String::new());
    for backend in wakeline::backends() {
        match backend.devices() {
            Ok(found) => {
                for device in found {
                    text +=
                        &format!("{:<12} {}\n", format!("{}:{}", device.backend, device.index), device.name);
                    devices.push(
                        json!({ "backend": device.backend, "name": device.name, "index": device.index }),
                    );
                }
            }
            Err(why) => {
                text += &format!("{:<12} {why}\n", backend.name());
                unavailable.push(json!({ "backend": backend.name(), "reason": why.to_string() }));
            }
        }
    }
    text += &format!("\nCommands would use {chosen}.");
    let json =
        json!({ "backend": chosen, "ranks": job.ranks(), "devices": devices, "unavailable": unavailable });
    Ok(Report::new(json, text))
}
