//! The apps' kernels as WGSL, translated to the languages of Metal and DX12. Nothing here runs them.

use std::error::Error;

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use wakeline::wgpu::wgpu::Features;
use wakeline_kmeans::{Assignment, DType};

use crate::app_kernels::app_kernels;

type Translation = fn(&naga::Module, &naga::valid::ModuleInfo) -> Result<String, Box<dyn Error>>;

fn check_every_kernel(features: Features, subgroup_size: u32, allowed: Capabilities, translate: Translation) {
    let mut count = 0;
    for kernel in [app_kernels(), wakeline_kmeans::kernels(DType::F32, 20, Assignment::Portable)].concat() {
        let Some(program) = kernel.program(subgroup_size).unwrap() else { continue };
        let translated = || {
            let source = wakeline::wgpu::source(&program, features)?;
            let module =
                naga::front::wgsl::parse_str(&source).map_err(|error| error.emit_to_string(&source))?;
            translate(&module, &Validator::new(ValidationFlags::all(), allowed).validate(&module)?)
        };
        let text = translated().unwrap_or_else(|error| panic!("{}: {error:?}", program.name));
        assert!(text.contains("main") && !text.contains("double "), "{text}");
        count += 1;
    }
    assert!(count > 100, "only {count} kernels were translated");
}

#[test]
fn every_kernel_translates_to_metal() {
    check_every_kernel(Features::SHADER_INT64, 1, msl::supported_capabilities(), |module, info| {
        let options = msl::Options { lang_version: (3, 0), ..msl::Options::default() };
        Ok(msl::write_string(module, info, &options, &msl::PipelineOptions::default())?.0)
    });
}

fn to_hlsl(
    module: &naga::Module,
    info: &naga::valid::ModuleInfo,
    shader_model: hlsl::ShaderModel,
) -> Result<String, Box<dyn Error>> {
    let mut text = String::new();
    let options = hlsl::Options { shader_model, ..hlsl::Options::default() };
    hlsl::Writer::new(&mut text, &options, &hlsl::PipelineOptions::default()).write(module, info, None)?;
    Ok(text)
}

#[test]
fn every_kernel_translates_to_hlsl_with_waves() {
    let features = Features::SHADER_INT64 | Features::SUBGROUP;
    let allowed = hlsl::supported_capabilities();
    check_every_kernel(features, 32, allowed, |module, info| to_hlsl(module, info, hlsl::ShaderModel::V6_0));
}

#[test]
fn every_kernel_translates_to_hlsl_with_no_wide_numbers() {
    check_every_kernel(Features::empty(), 1, Capabilities::empty(), |module, info| {
        to_hlsl(module, info, hlsl::ShaderModel::V5_1)
    });
}
