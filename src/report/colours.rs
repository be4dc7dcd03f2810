//! Colours for categories and for values, with their bars and images.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use colorous::Gradient;
use itertools::Itertools;
use maud::{Markup, html};
use ndarray::{Array2, ArrayView2, s};

use super::scale::Scale;
use crate::{Error, Result};

/// Okabe and Ito's, which stay apart for colour-blind readers, with a darker yellow; then four more.
const CATEGORIES: [&str; 12] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#9a9a00", "#000000", "#7b2fbe", "#8b4513",
    "#ff2f7d", "#7fd67f",
];
pub const GREY: &str = "#888";
/// In a palette. One more is for what is not finite.
const LEVELS: u8 = 255;

pub fn category(index: usize) -> String {
    match CATEGORIES.get(index) {
        Some(colour) => (*colour).into(),
        None => format!("#{:x}", colorous::SINEBOW.eval_continuous((0.618 * index as f64).fract())),
    }
}

#[derive(Clone, Copy)]
pub struct ColourMap {
    pub scale: Scale,
    /// From blue through white to red, for values of either sign.
    pub is_diverging: bool,
}

impl ColourMap {
    fn at(self, share: f64) -> colorous::Color {
        let (gradient, share): (Gradient, _) =
            if self.is_diverging { (colorous::RED_BLUE, 1.0 - share) } else { (colorous::VIRIDIS, share) };
        gradient.eval_continuous(share)
    }

    pub fn colour(self, value: f64) -> String {
        format!("#{:x}", self.at(self.scale.share(value)))
    }

    /// Fills the rectangle, with the first row at the bottom.
    pub fn image(self, values: ArrayView2<f32>, rectangle: [f64; 4]) -> Result<Markup> {
        let level = |value: f32| match self.scale.share(value.into()) {
            share if share.is_finite() => (share.clamp(0.0, 1.0) * f64::from(LEVELS - 1)).round() as u8,
            _ => LEVELS,
        };
        self.levels(&values.slice(s![..;-1, ..]).mapv(level), rectangle)
    }

    fn levels(self, levels: &Array2<u8>, [x, y, width, height]: [f64; 4]) -> Result<Markup> {
        let colours = (0..LEVELS).flat_map(|level| self.at(f64::from(level) / f64::from(LEVELS - 1)).into_array());
        let mut bytes = vec![];
        let mut encoder = png::Encoder::new(&mut bytes, levels.ncols() as u32, levels.nrows() as u32);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(colours.chain([128; 3]).collect_vec());
        let written = encoder.write_header().and_then(|mut writer| {
            writer.write_image_data(&levels.iter().copied().collect_vec()).and_then(|()| writer.finish())
        });
        written.map_err(|fault| Error::Invalid(format!("cannot make a picture: {fault}")))?;
        Ok(html! {
            image x=(x) y=(y) width=(width) height=(height) preserveAspectRatio="none" style="image-rendering:pixelated"
                xlink:href={ "data:image/png;base64," (BASE64_STANDARD.encode(bytes)) } {}
        })
    }

    /// A horizontal bar, 28 high with its labels.
    pub fn bar(self, x: f64, y: f64, width: f64) -> Result<Markup> {
        let levels = Array2::from_shape_fn((1, LEVELS.into()), |(_, level)| level as u8);
        Ok(html! {
            g.bar {
                (self.levels(&levels, [x, y, width, 10.0])?)
                rect x=(x) y=(y) width=(width) height="10" fill="none" stroke=(GREY) stroke-width="0.5" {}
                @for (value, label) in self.scale.ticks((width / 70.0) as usize + 1) {
                    @let at = (x + width * self.scale.share(value)).round();
                    line x1=(at) x2=(at) y1=(y + 10.0) y2=(y + 14.0) stroke=(GREY) {}
                    text x=(at) y=(y + 26.0) text-anchor="middle" font-size="11" { (label) }
                }
            }
        })
    }
}
