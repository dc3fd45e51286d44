//! Expressions from text, in NumPy's spelling.

mod adapters;
mod names;
mod parser;
mod scope;
mod statement;
mod tokens;
mod value;

use std::collections::{HashMap, HashSet};

use futures::FutureExt;
use parser::Parser;
use tokens::Token;
use value::invalid;
use wakeline_core::{Result, ensure};

use crate::{Array, Devices, Expr};

/// An expression as text, such as `a*b + sin(c)`, over arrays that have names. Assignments may come before it, or stand in its place.
/// `docs/array-formulas.md` lists what it can have.
///
/// None of the text reaches a kernel's source: names only pick arrays and functions, and numbers become arguments.
///
/// ```
/// use wakeline_arrays::{Array, Devices, Formula};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let x = Array::from_vec(&Devices::new([wakeline_reference::open()?])?, &[2, 2], vec![1, 2, 3, 4]).await?;
/// let centred = Formula::parse("x - mean(x, axis=0)", &["x"])?.bind(&[("x", &x)]).eval().await?;
/// assert_eq!(centred.to_vec::<f64>().await?, [-1.0, -1.0, 1.0, 1.0]);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug)]
pub struct Formula {
    text: String,
    used: Vec<String>,
}

impl Formula {
    /// How deep brackets, calls and operands can be nested. It fits a stack of 2 MiB even with no optimization.
    pub const MAX_NESTING: usize = 128;
    /// The longest text, in bytes.
    pub const MAX_LEN: usize = 1 << 16;

    /// Checks the text, in which arrays can have these names. An error points at its column.
    pub fn parse(text: &str, names: &[&str]) -> Result<Self> {
        ensure!(
            text.len() <= Self::MAX_LEN,
            "the expression has {} bytes, which is more than the limit of {}",
            text.len(),
            Self::MAX_LEN
        );
        let tokens = tokens::split(text)?;
        let mut used = Vec::new();
        let mut defined = HashSet::new();
        let mut next = 0;
        while next == 0 || tokens[next].0 != Token::End {
            let mut note = |name: &str| {
                if !defined.contains(name) {
                    let name = *names.iter().find(|known| **known == name)?;
                    used.extend((!used.iter().any(|known| known == name)).then(|| name.to_owned()));
                }
                Some(Expr::of(Err(invalid(""))))
            };
            let mut parser = Parser::new(text, &tokens, &mut note, None);
            parser.next = next;
            let statement = parser.statement()?;
            next = parser.next;
            defined.extend(statement.target.map(|(name, _)| name));
        }
        Ok(Self { text: text.to_owned(), used })
    }

    /// Whether it reads the array of this name.
    pub fn uses(&self, name: &str) -> bool {
        self.used.iter().any(|used| used == name)
    }

    /// The expression on these arrays. If their shapes or types do not suit it, its error points at a column too.
    /// Assignments, masks and functions such as `unique` need [`run`](Self::run).
    pub fn bind(&self, arrays: &[(&str, &Array)]) -> Expr {
        let devices = arrays.first().map(|(_, array)| array.devices());
        let mut find =
            |name: &str| arrays.iter().find(|(own, _)| *own == name).map(|&(_, array)| array.into());
        let root = tokens::split(&self.text).and_then(|tokens| {
            let mut parser = Parser::new(&self.text, &tokens, &mut find, devices);
            let statement = parser.statement()?;
            ensure!(statement.target.is_none(), "a formula with an assignment needs `Formula::run`");
            parser.mistake.map_or(statement.value.0, Err)
        });
        Expr::of(root).made_on(devices)
    }

    /// Carries out its statements in order, and gives the value of the last: its expression, or the array that it has assigned to.
    /// Assignments change `arrays`, and add to them. If a statement fails, those before it have taken effect.
    ///
    /// ```
    /// use std::collections::HashMap;
    /// use wakeline_arrays::{Devices, Formula};
    ///
    /// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
    /// let devices = Devices::new([wakeline_reference::open()?])?;
    /// let formula = Formula::parse("a = arange(6) % 4; a[1:] += a[:-1]; unique(a[a > 0])", &[])?;
    /// assert_eq!(formula.run(&devices, &mut HashMap::new()).await?.to_vec::<i64>().await?, [1, 3, 5]);
    /// # Ok(()) }) }
    /// ```
    pub fn run<'f>(
        &'f self,
        devices: &'f Devices,
        arrays: &'f mut HashMap<String, Array>,
    ) -> impl Future<Output = Result<Array>> + Send {
        async move { scope::run(&self.text, devices, arrays).await }.boxed()
    }
}
