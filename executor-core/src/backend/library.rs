//! Vendor libraries that are found at run time, so that a build needs none of them.

/// Declares a struct of C functions for [native operations](crate::Queue::native), with `unsafe fn load(names)`, which takes them from
/// the first shared library of those names that opens. The calling crate must depend on `libloading`.
///
/// Each function is written as `field = symbol(Parameter, …) -> Result;`.
#[macro_export]
macro_rules! dynamic_library {
    ($visible:vis $name:ident { $($field:ident = $symbol:ident($($parameter:ty),*) -> $result:ty;)* }) => {
        $visible struct $name {
            $($visible $field: unsafe extern "C" fn($($parameter),*) -> $result,)*
            _loaded: libloading::Library,
        }

        impl $name {
            /// # Safety
            ///
            /// The libraries of these names are safe to load, and their functions have the declared types.
            unsafe fn load(names: &[&str]) -> Result<Self, libloading::Error> {
                // SAFETY: the caller makes that promise.
                unsafe {
                    let open = |name: &str| libloading::Library::new(name);
                    let loaded = names[1..].iter().fold(open(names[0]), |loaded, name| loaded.or_else(|_| open(name)))?;
                    Ok(Self { $($field: *loaded.get(stringify!($symbol))?,)* _loaded: loaded })
                }
            }
        }
    };
}
