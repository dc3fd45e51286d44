//! What a piece of work is and what it follows. Only a host that takes turns has the runtime keep this, for the report of a deadlock.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Dependencies, Node, Stage, WorkKind};
use crate::host::{Host, WorkState};

pub(super) struct Description {
    host: Arc<dyn Host>,
    text: Mutex<String>,
    dependencies: Vec<Weak<dyn WorkState>>,
}

impl Node {
    #[cold]
    pub(super) fn set_description(&self, host: &Arc<dyn Host>, text: String, after: &Dependencies) {
        let mut dependencies = Vec::new();
        for earlier in after.nodes().map(Self::state) {
            host.note_dependency(&earlier);
            dependencies.push(Arc::downgrade(&earlier));
        }
        self.description
            .get_or_init(|| Box::new(Description { host: host.clone(), text: text.into(), dependencies }));
    }

    /// Changes what it is called, if it has a description.
    pub(crate) fn rename(&self, text: impl FnOnce() -> String) {
        if let Some(description) = self.description.get() {
            *description.text.lock() = text();
        }
    }

    pub(crate) fn state(self: &Arc<Self>) -> Arc<dyn WorkState> {
        self.clone()
    }

    /// If its host takes turns, lets at least one other thread or task run, and says whether there was one.
    pub(super) fn let_others_run(&self) -> bool {
        self.host().is_some_and(Host::let_others_run)
    }
}

impl WorkState for Node {
    fn is_done(&self) -> bool {
        self.has_reached(Stage::Done)
    }

    fn is_awaited(&self) -> bool {
        self.has_awaiters()
    }

    fn is_running(&self) -> bool {
        self.is_running()
    }

    fn is_gate(&self) -> bool {
        self.kind == WorkKind::Gate
    }

    #[inline]
    fn host(&self) -> Option<&dyn Host> {
        self.description.get().map(|description| &*description.host)
    }

    fn description(&self) -> Option<String> {
        self.description.get().map(|description| description.text.lock().clone())
    }

    fn dependencies(&self) -> &[Weak<dyn WorkState>] {
        self.description.get().map_or(&[], |description| &description.dependencies)
    }
}
