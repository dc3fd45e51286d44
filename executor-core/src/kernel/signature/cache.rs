//! The signatures that a device has read, so that loading a kernel again stays cheap.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Signature;
use crate::backend::Capabilities;

#[derive(PartialEq, Eq, Hash)]
struct Sources {
    name: String,
    portable: String,
    variant: Option<String>,
}

/// The signatures of one device's kernels.
#[derive(Default)]
pub(crate) struct Signatures(Mutex<HashMap<Sources, Option<Arc<Signature>>>>);

impl Signatures {
    /// The signature of the variant that `device` got, if there is one and it can be read, or else that of the portable source.
    pub(crate) fn get(
        &self,
        name: &str,
        portable: String,
        variant: Option<String>,
        device: &Capabilities,
    ) -> Option<Arc<Signature>> {
        let sources = Sources { name: name.into(), portable, variant };
        if let Some(known) = self.0.lock().get(&sources) {
            return known.clone();
        }
        let portable = Signature::read(name, &sources.portable, device);
        let variant = sources.variant.as_ref().and_then(|text| Signature::read(name, text, device));
        let signature = match (variant, portable) {
            (Some(variant), Some(portable)) => Some(variant.with_roles_of(&portable)),
            (variant, portable) => variant.or(portable),
        };
        self.0.lock().entry(sources).or_insert(signature.map(Arc::new)).clone()
    }
}
