//! One parameter of a kernel, and the arguments that it accepts.

use crate::backend::Access;
use crate::kernel::arg::Passed;
use crate::kernel::type_code::{Primitive, TypeCode};
use crate::{Arg, Error};

#[derive(Debug)]
pub(super) struct Parameter {
    pub(super) name: String,
    pub(super) role: Role,
    /// The type of the value or of the elements, unless it is one that cannot be compared, such as a struct.
    pub(super) primitive: Option<Primitive>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Value,
    /// `IN`, or a pointer to `const`.
    Input,
    /// `OUT`.
    Output,
    /// A plain pointer without `const`, which the kernel may or may not write through.
    Pointer,
}

impl Parameter {
    #[inline]
    pub(super) fn accepts(&self, arg: &Arg<'_>) -> bool {
        match &arg.0 {
            Passed::Buffer(_, access, code) => {
                self.allows(*access) && self.primitive.is_none_or(|element| code.can_hold(element))
            }
            Passed::Value(bytes, code) => {
                self.role == Role::Value
                    && self.primitive.is_none_or(|wanted| match code {
                        TypeCode::Primitive(given) => *given == wanted,
                        _ => bytes.len() == wanted.size(),
                    })
            }
        }
    }

    #[inline]
    fn allows(&self, access: Access) -> bool {
        match self.role {
            Role::Value => false,
            Role::Input => access != Access::Overwrite,
            Role::Output => access != Access::Read,
            Role::Pointer => true,
        }
    }

    /// The error for an argument that it does not accept. `index` counts from 0.
    #[cold]
    pub(super) fn refusal(&self, kernel: &str, index: usize, arg: &Arg<'_>) -> Error {
        let wanted = match (self.role, self.primitive) {
            (Role::Value, Some(primitive)) => format!("a value of type {}", primitive.name()),
            (Role::Value, None) => "a value".into(),
            (_, Some(primitive)) => format!("a buffer of {}", primitive.name()),
            (_, None) => "a buffer".into(),
        };
        let problem = match &arg.0 {
            Passed::Value(_, TypeCode::Primitive(given)) => {
                format!("is {wanted}, but got a value of type {}", given.name())
            }
            Passed::Value(bytes, _) => format!("is {wanted}, but got a value of {} bytes", bytes.len()),
            Passed::Buffer(..) if self.role == Role::Value => format!("is {wanted}, but got a buffer"),
            Passed::Buffer(_, Access::Read, _) if self.role == Role::Output => {
                "is written, but got a buffer to read: pass it with `&mut`".into()
            }
            Passed::Buffer(_, Access::Overwrite, _) if self.role == Role::Input => {
                "is only read, but got a buffer to overwrite".into()
            }
            Passed::Buffer(_, _, TypeCode::Primitive(given)) => {
                format!("is {wanted}, but got a buffer of {}", given.name())
            }
            Passed::Buffer(..) => {
                format!("is {wanted}, but got elements whose size is no multiple of that type's")
            }
        };
        Error::InvalidArgument(format!(
            "kernel `{kernel}`: parameter {} (`{}`) {problem}",
            index + 1,
            self.name
        ))
    }
}
