//! The files of one command: how its inputs are read, and that its outputs destroy nothing.

use std::path::{Path, PathBuf};

use clap::Args;
use wakeline::{Error, Result};
use wakeline_formats::{InputFile, StagedFile, check_output, is_same_file, unfinished_path};

use crate::report::wrong_usage;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Reading text")]
pub(crate) struct ReadOptions {
    /// Whether the first line is a header; for a file other than the first, name it as in `weights=no`
    #[arg(long, value_name = "[FILE=]yes|no")]
    header: Vec<String>,

    /// The columns to read, by name or from 1, as in `x,y`, `2-5,7` or `3-`; for edges, source,target[,weight]
    #[arg(long, value_name = "[FILE=]LIST")]
    columns: Vec<String>,
}

/// Which flags apply to an input.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Takes {
    /// The flags that name it, and those that name no file.
    AllFlags,
    OwnFlags,
}

struct Input {
    /// What the user calls it: its flag without the dashes, or its argument.
    role: String,
    file: InputFile,
    takes: Takes,
}

struct Output {
    flag: &'static str,
    path: PathBuf,
    /// The extension of its format. `None` for a folder.
    extension: Option<&'static str>,
    /// The role of the input that it may replace.
    resumes: Option<&'static str>,
}

#[derive(Default)]
pub(crate) struct Files {
    options: ReadOptions,
    inputs: Vec<Input>,
    /// Inputs that no flag applies to.
    protected: Vec<PathBuf>,
    outputs: Vec<Output>,
}

/// The role that a flag's value names, if any, and the rest of it.
/// A role may be spelled with hyphens, as its flag is.
fn scope(value: &str) -> (Option<String>, &str) {
    let is_role =
        |role: &str| role.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '-'));
    value
        .split_once('=')
        .filter(|(role, _)| is_role(role))
        .map_or((None, value), |(role, rest)| (Some(role.replace('-', "_")), rest))
}

impl Files {
    pub(crate) fn read_by(&mut self, options: &ReadOptions) {
        self.options = options.clone();
    }

    /// Declares an input, and returns it with the flags that apply.
    pub(crate) fn input(&mut self, role: &str, path: &Path, takes: Takes) -> InputFile {
        let value = |values: &[String]| {
            let with_scope = |wanted: Option<&str>| {
                values.iter().rev().map(|value| scope(value)).find(|(own, _)| own.as_deref() == wanted)
            };
            let found = with_scope(Some(role)).or(with_scope(None).filter(|_| takes == Takes::AllFlags));
            found.map(|(_, value)| value.to_owned())
        };
        let mut file = InputFile::new(path);
        match value(&self.options.header).as_deref() {
            None => {}
            Some(answer @ ("yes" | "no")) => file = file.header(answer == "yes"),
            Some(other) => wrong_usage(&format!("--header takes yes or no, not `{other}`")),
        }
        if let Some(list) = value(&self.options.columns) {
            file = file.columns(
                list.parse().unwrap_or_else(|cause| wrong_usage(&format!("--columns {list}: {cause}"))),
            );
        }
        self.inputs.push(Input { role: role.to_owned(), file: file.clone(), takes });
        file
    }

    /// Declares an input that no flag applies to.
    pub(crate) fn protect(&mut self, path: &Path) {
        self.protected.push(path.to_owned());
    }

    /// Declares a `.npy` output, which may replace the input of the role that it `resumes`.
    pub(crate) fn output(
        &mut self,
        flag: &'static str,
        path: Option<&PathBuf>,
        resumes: Option<&'static str>,
    ) {
        self.outputs.extend(path.map(|path| Output {
            flag,
            path: path.clone(),
            extension: Some("npy"),
            resumes,
        }));
    }

    /// Declares an output of another format, or a folder.
    pub(crate) fn other_output(
        &mut self,
        flag: &'static str,
        path: Option<&PathBuf>,
        extension: Option<&'static str>,
    ) {
        self.outputs.extend(path.map(|path| Output { flag, path: path.clone(), extension, resumes: None }));
    }

    /// Exits if a flag applies to no input.
    pub(crate) fn check_usage(&self) {
        for (flag, values) in [("--header", &self.options.header), ("--columns", &self.options.columns)] {
            for value in values {
                let applies = |input: &Input| {
                    scope(value).0.map_or(input.takes == Takes::AllFlags, |role| role == input.role)
                };
                if !self.inputs.iter().any(applies) {
                    let roles: Vec<_> =
                        self.inputs.iter().map(|input| format!("`{}=`", input.role)).collect();
                    let hint = if roles.is_empty() {
                        "none is read".into()
                    } else {
                        format!("start it with {}", roles.join(" or "))
                    };
                    wrong_usage(&format!("{flag} {value} applies to no file: {hint}"));
                }
            }
        }
    }

    /// Fails if an output cannot be written, or would replace an input or another output.
    pub(crate) fn check_outputs(&self) -> Result<()> {
        for (at, Output { flag, path, extension, resumes }) in self.outputs.iter().enumerate() {
            let inputs = self.inputs.iter().filter(|input| Some(&input.role[..]) != *resumes);
            let mut others: Vec<_> = inputs
                .map(|input| input.file.path())
                .chain(self.protected.iter().map(PathBuf::as_path))
                .map(|input| (input, format!("the input {}", input.display())))
                .collect();
            others.extend(
                self.outputs[..at]
                    .iter()
                    .map(|other| (&*other.path, format!("the output of {}", other.flag))),
            );
            if !StagedFile::is_descriptor(path) {
                others.push((Path::new("/dev/stdout"), "the standard output".into()));
                others.push((Path::new("/dev/stderr"), "the standard error".into()));
            }
            if let Some((_, other)) = others.iter().find(|(other, _)| is_same_file(path, other)) {
                return Err(Error::Data(format!("{}: {flag} would replace {other}", path.display())));
            }
            extension.map_or(Ok(()), |extension| check_output(path, extension)).map_err(Error::data)?;
        }
        Ok(())
    }

    /// The report's lines about how text was read.
    pub(crate) fn readings(&self) -> impl Iterator<Item = String> {
        self.inputs.iter().filter_map(|input| {
            Some(format!("read     {}: {}", input.file.path().display(), input.file.reading()?))
        })
    }

    /// Adds how to aim a flag at a file that needs naming, if `error` is about one and suggests a flag.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let text = error.to_string();
        let is_about = |input: &&Input| text.starts_with(&format!("{}: ", input.file.path().display()));
        let flag = ["--header", "--columns"].into_iter().find(|flag| text.contains(flag));
        let needs_naming = |input: &&Input| input.takes == Takes::OwnFlags || text.contains("does not apply");
        match (self.inputs.iter().filter(is_about).find(needs_naming), flag) {
            (Some(input), Some(flag)) => {
                Error::Data(format!("{text} (`{flag} {}=…` is for this file alone)", input.role))
            }
            _ => error,
        }
    }
}

/// Where an iteration's result goes, and the failure to report with it. One that has failed replaces no earlier file, except its `start`.
pub(crate) fn destination(
    output: Option<&PathBuf>,
    start: Option<&Path>,
    failure: Option<Error>,
) -> (Option<PathBuf>, Option<Error>) {
    let (Some(path), Some(failure)) = (output, &failure) else { return (output.cloned(), failure) };
    let path = unfinished_path(path, start);
    let failure = Error::Data(format!("{failure}; the unfinished result is in {}", path.display()));
    (Some(path), Some(failure))
}
