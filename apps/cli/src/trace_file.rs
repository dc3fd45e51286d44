//! The file of `--trace`.

use std::io;
use std::path::{Path, PathBuf};

use wakeline::{Error, Result, Trace};
use wakeline_formats::StagedFile;

use crate::report;

pub(crate) struct TraceFile {
    path: PathBuf,
    file: StagedFile,
}

fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    Error::Data(format!("{}: cannot write the trace: {cause}", path.display()))
}

impl TraceFile {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            file: StagedFile::create(path).map_err(|cause| cannot_write(path, &cause))?,
        })
    }

    pub(crate) fn write(self, trace: &Trace) -> Result<()> {
        let Self { path, mut file } = self;
        if trace.omitted() > 0 {
            let omitted = trace.omitted();
            let most = Trace::MAX_SPANS;
            report::warning(&format!(
                "the trace leaves out {omitted} spans, since a rank keeps its first {most}"
            ));
        }
        trace.write_json(&mut file).and_then(|()| file.commit()).map_err(|cause| cannot_write(&path, &cause))
    }
}
