//! The commands, as users run them.

mod common;

use common::{Project, failure, json, read_field};
use ndarray::Array4;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

const SHAPE: &str = "--grid 16x16 --fields 2 --boundary wall";
const SMALL: &str = "param width = 4; operator(u) { u |> conv(width) as lift |> gelu |> conv(fields) as project }";
const DECAY: &str = "operator(u) { weight(1) as rate * u ^ 2 }";

fn write_tensors(project: &Project, tensors: &[(&str, &[usize], &[f32])]) {
    let views = tensors.iter().map(|(name, shape, values)| {
        (*name, TensorView::new(Dtype::F32, shape.to_vec(), bytemuck::cast_slice(values)).unwrap())
    });
    project.write("in.safetensors", safetensors::serialize(views, None).unwrap());
}

fn read_tensor(project: &Project, name: &str) -> Vec<f32> {
    let bytes = std::fs::read(project.path("out.safetensors")).unwrap();
    bytemuck::pod_collect_to_vec(SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap().data())
}

/// Three trajectories of the heat equation on a periodic grid, each with its own diffusivity, in PDEBench's CFD layout.
fn write_heat(project: &Project) -> Array4<f32> {
    let heat = Array4::from_shape_fn([3, 8, 16, 24], |(trajectory, frame, x, y)| {
        let mode = |kx: f64, ky: f64| {
            let (kx, ky) = (kx * std::f64::consts::TAU / 16.0, ky * std::f64::consts::TAU / 24.0);
            let decay = 0.05 * (1 + trajectory) as f64 * (4.0 - 2.0 * kx.cos() - 2.0 * ky.cos());
            (-decay * frame as f64).exp() * (kx * x as f64 + ky * y as f64).sin()
        };
        (mode(1.0, 2.0) + mode(2.0, -1.0)) as f32
    });
    let file = hdf5::File::create(project.path("heat_periodic.hdf5")).unwrap();
    for (name, offset) in [("density", 2.0), ("pressure", 50.0), ("Vx", 0.0), ("Vy", -1.0)] {
        file.new_dataset_builder().with_data(&(&heat + offset)).create(name).unwrap();
    }
    heat
}

#[test]
fn every_shipped_and_documented_spec_checks() {
    let (project, root) = (Project::new(), std::path::Path::new(env!("CARGO_MANIFEST_DIR")));
    for entry in std::fs::read_dir(root.join("operators")).unwrap() {
        project.run(&format!("check {}", entry.unwrap().path().file_stem().unwrap().to_str().unwrap())).success();
    }
    for page in ["README.md", "docs/language.md"] {
        let text = std::fs::read_to_string(root.join(page)).unwrap();
        project.write("page.disco", text.split("```disco").nth(1).unwrap().split("```").next().unwrap());
        project.run("check page.disco").success();
    }
}

#[test]
fn check_goes_on_past_a_bad_spec() {
    let project = Project::new();
    project.write("good.disco", SMALL);
    project.write("bad.disco", "operator(u) {\n  u |> gleu\n}");
    let report = json(project.run("check bad.disco missing.disco good.disco --json").failure());
    assert_eq!((&report["errors"][0]["line"], &report["errors"][0]["column"]), (&2.into(), &8.into()));
    assert_eq!(report["errors"].as_array().unwrap().len(), 2);
    project.run("check bad.disco good.disco").failure().stdout("good.disco: ok\n");
}

#[test]
fn compile_reports_sizes_and_emits_files() {
    let project = Project::new();
    project.write("small.disco", SMALL);
    let report = json(project.run(&format!("compile small.disco {SHAPE} --set width=3 --json --out made")).success());
    assert_eq!(
        [&report["theta"], &report["learned"], &report["kernels"], &report["flops"]],
        [108, 0, 2, 2 * 108 * 256]
    );
    assert_eq!((&report["layout"][1]["name"], &report["layout"][1]["offset"]), (&"project".into(), &54.into()));
    let read = |name: &str| std::fs::read_to_string(project.path("made").join(name)).unwrap();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&read("layout.json")).unwrap(), report["layout"]);
    insta::assert_snapshot!(read("operator.graph") + &read("operator.dot"));
    assert!(read("operator_000.c").contains("f_gelu(computed)"));
}

#[test]
fn compile_shows_the_step_of_an_exponential_integrator() {
    let project = Project::new();
    project.write(
        "stiff.disco",
        "operator(u) { u ^ 2 } symbol(k) { -weight(1) * k[0] ^ 2 } solver { method: etdrk4, steps: 1 }",
    );
    let graph = |flags: &str| {
        let report = json(project.run(&format!("compile stiff.disco {SHAPE} --emit graph --json {flags}")).success());
        report["emitted"].to_string()
    };
    assert!(graph("--step").contains("phi3") && !graph("").contains("phi3"));
    project.write("small.disco", SMALL);
    assert!(
        failure(project.run(&format!("compile small.disco {SHAPE} --step")))
            .contains("needs an exponential integrator")
    );
}

#[test]
fn compile_gives_the_papers_sizes() {
    let report = json(Project::new().run("compile disco --grid 32x32 --fields 2 --boundary wall --json").success());
    assert_eq!(report["theta"], 158_408);
    // The release also holds the 444,160 weights of a third axis in its first block, which 2D never uses.
    assert_eq!(report["learned"], 100_689_896 - 444_160);
}

#[test]
fn kernels_are_cached_and_a_damaged_entry_is_rebuilt() {
    let project = Project::new();
    project.write("small.disco", SMALL);
    let compile = || {
        project
            .command(&format!("compile small.disco {SHAPE} --json"))
            .env("DISCOC_CACHE", project.path("cache"))
            .assert()
    };
    assert_eq!([json(compile().success())["built"].take(), json(compile().success())["built"].take()], [2, 0]);
    // One library has both kernels, and each has a note that leads to it.
    for (extension, built) in [("note", 1), (std::env::consts::DLL_EXTENSION, 2)] {
        let entries = std::fs::read_dir(project.path("cache")).unwrap().map(|entry| entry.unwrap().path());
        for entry in entries.filter(|path| path.extension().is_some_and(|own| own == extension)).take(built) {
            let bytes = std::fs::read(&entry).unwrap();
            std::fs::write(&entry, &bytes[..bytes.len() - 3]).unwrap();
        }
        let [first, again] = [(); 2].map(|()| json(compile().success())["built"].take());
        assert_eq!([first, again], [built, 0]);
    }
}

#[test]
fn a_kernels_bits_do_not_depend_on_which_others_share_its_library() {
    let project = Project::new();
    project.write(
        "stiff.disco",
        "use std.spectral; operator(u) { weight(1) * gelu(u) * spectral_derivative(u, 0) }
        symbol(k) { [-k[0] ^ 2, weight(1) * k[0] ^ 3] } solver { method: etdrk4, steps: 2 }",
    );
    let u: Vec<f32> = (0..40).map(|cell| (cell as f32).sqrt().sin()).collect();
    write_tensors(&project, &[("theta", &[1, 2], &[0.7, 0.3]), ("u", &[1, 1, 40], &u)]);
    let [few, many] = [1, 16].map(|threads| {
        let words = format!("apply stiff.disco in.safetensors --boundary periodic --threads {threads} --overwrite");
        let cache = project.path(&format!("cache{threads}"));
        project.command(&format!("{words} --out out.safetensors")).env("DISCOC_CACHE", &cache).assert().success();
        (std::fs::read_dir(cache).unwrap().count(), read_tensor(&project, "next"))
    });
    assert!(few.0 < many.0);
    assert_eq!(few.1, many.1);
}

#[test]
fn processes_and_instruction_sets_share_a_cache() {
    let project = Project::new();
    project.write("small.disco", SMALL);
    let compile = |isa: &str| {
        let mut command = project.command(&format!("compile small.disco {SHAPE} --json"));
        json(command.env("DISCOC_CACHE", project.path("cache")).env("DISCOC_ISA", isa).assert().success())["built"]
            .take()
    };
    std::thread::scope(|scope| {
        for isa in ["", "baseline"].repeat(3) {
            scope.spawn(move || compile(isa));
        }
    });
    assert_eq!([compile(""), compile("baseline")], [0, 0]);
}

#[test]
fn a_missing_compiler_is_said_plainly() {
    let assert = Project::new().command(&format!("compile heat {SHAPE}")).env("CC", "no-such-cc").assert();
    assert!(failure(assert).contains("no C compiler: `no-such-cc` was not found"));
}

#[test]
fn apply_solves_each_sample_with_its_own_theta() {
    let project = Project::new();
    project.write("decay.disco", DECAY);
    write_tensors(&project, &[("theta", &[2, 1], &[-1.0, 0.25]), ("u", &[2, 1, 2], &[1.0, 3.0, 1.0, 2.0])]);
    project.run("apply decay.disco in.safetensors --boundary wall --out out.safetensors").success();
    assert_eq!(read_tensor(&project, "du"), [-1.0, -9.0, 0.25, 1.0]);
    for (got, want) in read_tensor(&project, "next").iter().zip([0.5, 0.75, 4.0 / 3.0, 4.0]) {
        assert!((got - want).abs() < 2e-4, "{got}, not {want}");
    }
}

#[test]
fn apply_names_the_slice_that_does_not_fit_and_the_sample_that_blows_up() {
    let project = Project::new();
    let apply = |spec: &str| {
        project.write("a.disco", spec);
        failure(project.run("apply a.disco in.safetensors --boundary wall --out out.safetensors"))
    };
    write_tensors(&project, &[("theta", &[1, 20], &[0.0; 20]), ("u", &[1, 1, 8], &[0.0; 8])]);
    assert!(
        apply(SMALL)
            .contains("θ has 20 values, but the operator takes 24: the first slice that does not fit is `project`")
    );
    write_tensors(&project, &[("theta", &[1], &[1.0]), ("u", &[3, 1, 1], &[0.5, 0.1, 4.0])]);
    assert!(apply(DECAY).contains("the state of sample 2 is not finite at t = 0.3"));
    assert!(!project.path("out.safetensors").exists());
}

#[test]
fn predict_discovers_each_trajectorys_diffusivity() {
    let project = Project::new();
    let heat = write_heat(&project);
    for option in ["", "--discover-once"] {
        let report = json(
            project
                .run(&format!("predict heat heat_periodic.hdf5 --start 1 --steps 5 --out next.hdf5 --json {option}"))
                .success(),
        );
        assert_eq!((&report["first_frame"], report["nrmse"].as_array().unwrap().len()), (&5.into(), 3));
        let predicted = read_field(&project.path("next.hdf5"), "Vy");
        assert_eq!(predicted.shape(), [3, 5, 16, 24]);
        let errors = &predicted.slice(ndarray::s![.., ..3, .., ..]) + 1.0 - heat.slice(ndarray::s![.., 5.., .., ..]);
        assert!(errors.iter().all(|error| error.abs() < 1e-3));
    }
}

#[test]
fn predict_refuses_what_it_cannot_do() {
    let project = Project::new();
    write_heat(&project);
    project.write("model", "not a model");
    let cases = [
        ("heat heat_periodic.hdf5 --start 5 --out a", "--start can be 4 at most"),
        ("heat heat_periodic.hdf5 --trajectories 3 --out a", "not among 3 trajectories"),
        ("heat heat_periodic.hdf5 --fields densty --out a", "did you mean `density`?"),
        ("heat heat_periodic.hdf5 --out heat_periodic.hdf5", "an input of the command"),
        ("disco heat_periodic.hdf5 --set depth=1 --set patch=8 --out a", "has weights to learn"),
        ("model heat_periodic.hdf5 --out a", "not a discoc model"),
    ];
    for (words, want) in cases {
        let message = failure(project.run(&format!("predict {words}")));
        assert!(message.contains(want), "{words}: {message}");
    }
    assert!(failure(project.run("import model --out a")).contains("not a PyTorch checkpoint"));
}

#[test]
fn bench_reports_each_job() {
    let report = json(
        Project::new()
            .run(&format!("bench heat {SHAPE} --batch 3 --jobs eval,discover,predict,vjp --seconds 0 --kernels --json"))
            .success(),
    );
    assert!(
        ["eval_ms", "vjp_ms", "discover_ms", "predict_ms", "vjp_share_of_peak"].iter().all(|key| report[key].is_f64()),
        "{report}"
    );
    assert!(report["kernels"].as_array().unwrap().iter().any(|kernel| kernel["name"] == "∂conv"), "{report}");
}

#[test]
fn asking_for_cuda_never_falls_back() {
    let project = Project::new();
    let message = failure(project.run(&format!("bench heat {SHAPE} --device cuda:99")));
    assert!(message.contains("no NVIDIA driver") || message.contains("there is no GPU 99"), "{message}");
    let report = json(project.run(&format!("compile heat {SHAPE} --target cuda --emit source --json")).success());
    assert!(
        report["launches"] == 2 && report["emitted"]["operator_000.cu"].as_str().unwrap().contains("__syncthreads"),
        "{}",
        report["cuda"]
    );
}

#[test]
fn a_new_spec_can_be_edited_and_formatted() {
    let project = Project::new();
    project.run("new flux --out mine.disco").success();
    assert!(failure(project.run("new quick --out mine.disco")).contains("there already"));
    let shipped = project.read("mine.disco");
    project.write("mine.disco", shipped.replace(" = ", "=").replace("    ", "\t"));
    project.write("broken.disco", "operator(u) { u |> }");
    assert_eq!(json(project.run("fmt --check mine.disco --json").code(1))["changed"][0], "mine.disco");
    assert!(failure(project.run("fmt .")).contains("broken.disco:1"));
    assert_eq!((project.read("mine.disco"), &*project.read("broken.disco")), (shipped, "operator(u) { u |> }"));
    project.run("fmt --check mine.disco").success();
    project.run("check mine.disco").success();
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::new();
    project.write("completions.sh", &project.run("completions bash").success().get_output().stdout);
    let script = "source completions.sh; COMP_WORDS=(discoc sweep --dr); COMP_CWORD=2; _discoc discoc --dr sweep; echo $COMPREPLY";
    assert_cmd::Command::new("bash").args(["-c", script]).current_dir(project.path(".")).assert().stdout("--dry-run\n");
}

#[test]
fn editors_know_every_keyword() {
    let grammar: serde_json::Value = serde_json::from_str(include_str!("../grammar/disco.tmLanguage.json")).unwrap();
    let (patterns, pest) = (grammar["patterns"].to_string(), include_str!("../grammar/disco.pest"));
    let lists = pest.lines().filter(|line| line.starts_with("keyword") || line.starts_with("item_start"));
    let keywords: Vec<_> = lists.flat_map(|line| line.split('"').skip(1).step_by(2)).collect();
    let is_known = |word: &&str| patterns.split(['(', '|', ')']).any(|known| known == *word);
    assert!(keywords.len() > 12 && keywords.iter().all(is_known), "{keywords:?}");
}
