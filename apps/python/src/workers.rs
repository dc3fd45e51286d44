//! The threads that run jobs. They are kept, since a new one pays for its stack and for its first call to a driver.

use std::sync::mpsc::{self, Sender};
use std::{io, thread};

use parking_lot::Mutex;
use wakeline::host::STACK_BYTES;

/// Hands a job's result over. Its thread is idle by then, so the caller's next job finds that.
pub(crate) type Reply = Box<dyn FnOnce()>;
type Job = Box<dyn FnOnce() -> Reply + Send>;

static IDLE: Mutex<Vec<Sender<Job>>> = Mutex::new(Vec::new());

/// Runs a job on an idle thread, or else on a new one. A panic ends that thread.
pub(crate) fn start(job: Job) -> io::Result<()> {
    let idle = IDLE.lock().pop();
    let worker = idle.map_or_else(spawn, Ok)?;
    worker.send(job).expect("an idle thread waits for a job");
    Ok(())
}

fn spawn() -> io::Result<Sender<Job>> {
    let (worker, jobs) = mpsc::channel::<Job>();
    let own = worker.clone();
    let serve = move || {
        for job in jobs {
            let reply = job();
            IDLE.lock().push(own.clone());
            reply();
        }
    };
    thread::Builder::new().name("wakeline-job".into()).stack_size(STACK_BYTES).spawn(serve)?;
    Ok(worker)
}
