use itertools::Itertools;

use super::describe::formula;
use super::plan::{Place, Plan};
use crate::Spec;
use crate::lang::Network;
use crate::model::Lowered;
use crate::testing::{domain, spec};

fn kernels(plan: &Plan) -> String {
    plan.kernels
        .iter()
        .map(|kernel| format!("{} {:?} = {}", kernel.name, kernel.shape, formula(plan, kernel)))
        .join("\n")
}

fn fusion_plan(network: Network) -> String {
    kernels(&Lowered::new(network).unwrap().plan)
}

fn paper(settings: &[(&str, usize)]) -> Spec {
    settings.iter().fold(Spec::shipped("disco").unwrap(), |spec, (name, value)| spec.set(name, value).unwrap())
}

#[test]
fn the_papers_layouts() {
    for (name, domain) in [
        ("1d_periodic", domain(&[256], 1, "p")),
        ("2d_wall", domain(&[32, 32], 2, "w")),
        ("3d_mixed", domain(&[32; 3], 4, "ppw")),
    ] {
        let layout = paper(&[]).operator(&domain).unwrap().layout;
        let slices = layout
            .0
            .iter()
            .map(|slice| format!("{} {:?} at {}, {:?}\n", slice.name, slice.shape, slice.offset, slice.depends));
        insta::assert_snapshot!(
            format!("layout_{name}"),
            format!("{}{} in all", slices.collect::<String>(), layout.len())
        );
    }
}

#[test]
fn the_papers_fusion_plans() {
    insta::assert_snapshot!(
        "operator",
        fusion_plan(paper(&[]).operator(&domain(&[128, 128], 2, "w")).unwrap().network)
    );
    let discovery = paper(&[("blocks", 2), ("depth", 0)]).networks(&domain(&[128, 16], 2, "p")).unwrap().1.unwrap();
    insta::assert_snapshot!("hypernetwork", fusion_plan(discovery.hypernetwork));
    insta::assert_snapshot!("head", fusion_plan(discovery.head));
}

#[test]
fn backward_kernels_fuse_as_forward_ones_do() {
    let text = "operator(u) { u |> conv(8) as lift |> group_norm(4) |> gelu |> conv(fields) as project }";
    let (Lowered { plan, .. }, _) =
        Lowered::adjoint(spec(text).operator(&domain(&[32, 32], 2, "pw")).unwrap()).unwrap();
    insta::assert_snapshot!(kernels(&plan));
}

#[test]
fn a_residual_stream_is_stored_and_an_activation_is_not() {
    let text = "block residual(x) { x + (x |> group_norm(1) |> silu |> conv(channels(x), bias: true)) }
                operator(u) { u |> conv(4) |> repeat 2 { residual } |> linear(fields) }";
    insta::assert_snapshot!(fusion_plan(spec(text).operator(&domain(&[32], 1, "p")).unwrap().network));
}

#[test]
fn tensors_that_are_live_together_never_overlap() {
    let network = paper(&[("blocks", 2)]).networks(&domain(&[64, 64], 2, "w")).unwrap().1.unwrap().hypernetwork;
    let Plan { tensors, kernels, workspace } = Lowered::new(network).unwrap().plan;
    let uses = kernels.iter().map(|kernel| kernel.tensors()).collect_vec();
    let placed = tensors.iter().enumerate().filter_map(|(id, tensor)| {
        let Place::Workspace { offset } = tensor.place else { return None };
        let (first, last) = uses.iter().positions(|used| used.contains(&id)).minmax().into_option()?;
        Some((offset..offset + tensor.shape.len(), first..last + 1))
    });
    let placed = placed.collect_vec();
    let overlap = |a: &std::ops::Range<usize>, b: &std::ops::Range<usize>| a.start < b.end && b.start < a.end;
    assert!(placed.iter().array_combinations().all(|[a, b]| !(overlap(&a.0, &b.0) && overlap(&a.1, &b.1))));
    assert!(placed.iter().all(|(place, _)| place.end <= workspace));
    assert!(4 * workspace < placed.iter().map(|(place, _)| place.len()).sum(), "memory is not reused");
}

#[test]
fn the_size_limit_applies_to_what_is_stored() {
    let huge = domain(&[4096, 4096], 1, "p");
    let lowered =
        |text| Lowered::new(spec(text).operator(&huge).unwrap().network).map(drop).map_err(|fault| fault.to_string());
    assert_eq!(lowered("operator(u) { u |> embed_fields(200) |> conv(1) }"), Ok(()));
    assert!(
        lowered("operator(u) { u |> conv(200) as wide |> conv(1) }")
            .unwrap_err()
            .starts_with("`wide` would store 3355443200 values")
    );
}
