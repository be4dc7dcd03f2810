use super::well::well;
use super::*;

#[test]
fn fields_frames_and_cells_are_chosen() {
    let (_folder, path, _) = well();
    let data = open(&path, "--fields D_phir,velocity,tracer --constants none --stride 2 --crop 2x3").unwrap();
    let description = data.description();
    assert_eq!(description.channels(), ["tracer", "velocity_r", "velocity_phi", "D_phir"]);
    assert_eq!((data.fields_in_order(), &description.directions()[3].axes), (vec![3, 1, 2, 0], &vec![1, 0]));
    assert_eq!(data.read(1, 1..2, &[3]).unwrap(), floats(coded("ij", &[2, 3], 16_211)));
    assert_eq!((data.frames(), data.time_step(), description.boundary()), (2, Some(1.0), vec![Wall; 2]));
    assert_eq!(description.axes[1].coordinates.as_deref(), Some(&[0.5, 1.0, 1.5][..]));
    assert_notices(&data, "phi is no longer periodic");

    assert_refused(&path, "--fields tracr", "did you mean `tracer`");
    assert_refused(&path, "--fields velocity,velocity_r", "chosen twice");
    assert_refused(&path, "--crop 8x2", "its grid is 4x5");
    assert_refused(&path, "--resample 8", "its grid is 4x5");
    assert_refused(&path, "--frames 1..9", "it has 3 frames");
    assert_refused(&path, "--names a,b", "it has 8 fields");
}

#[test]
fn resampling_follows_each_axis_and_its_boundary() {
    let wave = |[rows, columns]: [usize; 2]| {
        let angle = |cell: usize, len: usize| std::f64::consts::PI * (cell as f64 + 0.5) / len as f64;
        ArrayD::from_shape_fn(&[2, rows, columns][..], |at| {
            at[0] as f64 + angle(at[1], rows).cos() * (2.0 * angle(at[2], columns)).sin()
        })
    };
    let (_folder, path) = make("a.h5", |file| drop(put(file, "u", wave([50, 21]))));
    let data = open(&path, "--axes time,x,y --boundary wall,periodic --resample 16x32").unwrap();
    crate::testing::assert_close(&data.read(0, 0..2, &[0]).unwrap(), &floats(wave([16, 32])), 3e-3);
}

#[test]
fn trajectories_are_counted_through_all_files() {
    let ((_first, a, _), (_second, b, _)) = (well(), well());
    let chosen = |options| {
        let sets = open_all(&[a.clone(), b.clone()], options)?;
        Ok::<_, crate::Error>(
            sets[0].files.iter().map(|file| (file.path() == b, file.trajectories().collect_vec())).collect_vec(),
        )
    };
    assert_eq!(chosen("--trajectories 1.. --skip 2").unwrap(), [(false, vec![1]), (true, vec![1])]);
    assert_eq!(chosen("--skip ..2").unwrap(), [(true, vec![0, 1])]);
    assert!(chosen("--skip 4").unwrap_err().to_string().contains("not among 4 trajectories"));
}
