//! The settings of a training run. A spec's `training { … }` and the flags of `train` have the same names.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{EnumString, VariantNames};

use super::Setting;
use crate::base::text::{alternatives, grouped, suggest};
use crate::{Error, Result};

/// The share of a run after which its rollouts have their final length.
const LENGTHENING: f64 = 0.8;
/// Rollouts gain a frame in so many updates at the least, so that a run of few updates spends them on short ones.
const STEPS_PER_FRAME: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Method {
    Adamw,
    Adan,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Loss {
    Nrmse,
    Variance,
}

/// How gradients pass through the solver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Adjoint {
    /// The exact gradient of the steps that were taken. It keeps the state at the start of each.
    #[default]
    Discrete,
    /// Solves the adjoint equation backwards, and the state with it. Its memory does not grow with the steps.
    Continuous,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Recompute {
    True,
    False,
    Auto,
}

/// A choice among a grid's axes, which may name axes that the grid lacks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axes(pub [bool; 3]);

impl Axes {
    pub const NONE: Axes = Axes([false; 3]);
}

impl FromStr for Axes {
    type Err = String;

    fn from_str(text: &str) -> Result<Axes, String> {
        let mut axes = Axes::NONE;
        for word in text.trim_matches(['[', ']']).split(',').map(str::trim) {
            match (word, word.parse::<usize>()) {
                ("all" | "space" | "true", _) => axes = Axes([true; 3]),
                ("none" | "false" | "", _) => {}
                (_, Ok(axis @ 0..3)) => axes.0[axis] = true,
                _ => return Err("`all`, `none`, or a list of axes from 0 to 2".into()),
            }
        }
        Ok(axes)
    }
}

impl fmt::Display for Axes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            [true, true, true] => f.write_str("all"),
            [false, false, false] => f.write_str("none"),
            chosen => f.write_str(&chosen.into_iter().positions(|is_chosen| is_chosen).join(",")),
        }
    }
}

/// Declares each setting once: its help, name, type, default and parser.
macro_rules! settings {
    ($(#[doc = $help:literal] $name:ident: $type:ty = $default:expr, $parse:expr;)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Recipe {
            $(pub $name: $type,)*
        }

        impl Default for Recipe {
            fn default() -> Recipe {
                Recipe { $($name: $default,)* }
            }
        }

        impl Recipe {
            pub const KEYS: &[&str] = &[$(stringify!($name)),*];

            fn assign(&mut self, key: &str, text: &str) -> Result<(), Wanted> {
                match key {
                    $(stringify!($name) => self.$name = $parse(text)?,)*
                    _ => return Err("left out".into()),
                }
                Ok(())
            }
        }

        pub const SETTINGS: &[Setting] =
            &[$(Setting { name: stringify!($name), placeholder: "VALUE", help: $help.trim_ascii() }),*];
    };
}

/// Settings that take the place of a spec's, as they were typed.
#[derive(Clone, Debug, Default)]
pub struct Flags(Vec<(&'static str, String)>);

impl Flags {
    /// Refuses names that are no settings, and values that they cannot have.
    pub fn new(given: &[(String, String)]) -> Result<Flags> {
        let known = |(name, text): &(String, String)| {
            let name = name.replace('-', "_");
            let key = Recipe::KEYS.iter().find(|key| **key == name).ok_or_else(|| {
                let hint = suggest(&name, Recipe::KEYS.iter().copied());
                Error::Invalid(format!("there is no training setting `{name}`: {hint}"))
            })?;
            Ok((*key, text.clone()))
        };
        let flags = Flags(given.iter().map(known).collect::<Result<_>>()?);
        Recipe::default().with_flags(&flags).map(|_| flags)
    }

    /// In place of what the setting had, and for a run's length, of either setting.
    pub fn set(&mut self, key: &str, text: &str) {
        self.0.retain(|(own, _)| *own != key && !(is_length(own) && is_length(key)));
        self.0.extend(Recipe::KEYS.iter().find(|own| **own == key).map(|&key| (key, text.into())));
        self.0.sort_by_key(|(key, _)| Recipe::KEYS.iter().position(|own| own == key));
    }

    pub fn given(&self) -> &[(&'static str, String)] {
        &self.0
    }
}

/// What a value should have been.
type Wanted = String;

settings! {
    /// Train for this many updates
    steps: Option<u64> = None, |text| whole(text, 1 << 40).map(Some);
    /// Train for this long, all told
    minutes: Option<f64> = Some(10.0), |text| positive(text).map(Some);
    /// `adamw` or `adan`
    optimizer: Method = Method::Adamw, word;
    /// `nrmse`, or `variance`: half the squared error over the target's variance
    loss: Loss = Loss::Nrmse, word;
    /// The learning rate at its peak
    rate: f64 = 1e-3, positive;
    /// The share of the run over which the rate rises from 1% of its peak
    warmup: f64 = 0.03, share;
    /// The share of its peak that the rate falls to
    final_rate: f64 = 0.01, share;
    /// How slowly AdamW forgets squared gradients
    beta2: f64 = 0.999, |text| number(text, |value| (0.0..1.0).contains(&value), "from 0 to below 1");
    /// Windows in a batch, all of one system
    batch: usize = 8, |text| whole(text, 65536);
    /// Batches in an update
    accumulate: usize = 1, |text| whole(text, 4096);
    /// The largest norm of the gradient; 0 for no limit
    clip: f64 = 1.0, non_negative;
    /// Decoupled, and on matrices only
    weight_decay: f64 = 1e-3, non_negative;
    /// Future frames in the loss, all predicted with one θ
    horizon: usize = 1, |text| whole(text, 64);
    /// The horizon lengthens to this in the course of the run, as far as the data allows
    final_horizon: Option<usize> = None, |text| whole(text, 64).map(Some);
    /// The best model is that with the best rollouts of up to this many frames [default: the best at t+1]
    valid_horizon: Option<usize> = None, |text| whole(text, 4096).map(Some);
    /// The share of rollouts that start anywhere in their trajectory, so that θ must serve far from its context
    elsewhere: Option<f64> = None, |text| share(text).map(Some);
    /// A model that reads `lead_time()` learns from all pairs of frames that are up to this many apart
    max_lead: Option<usize> = None, |text| whole(text, 4096).map(Some);
    /// Noise added to the context, as a share of each field's deviation
    noise: f64 = 0.0, non_negative;
    /// Axes that may be mirrored: `all`, `none` or such as 0,1
    flips: Axes = Axes::NONE, Axes::from_str;
    /// Axes that may be exchanged, if they are alike
    transposes: Axes = Axes::NONE, Axes::from_str;
    /// Axes that may be shifted, if they are periodic
    shifts: Axes = Axes::NONE, Axes::from_str;
    /// `discrete` (exact) or `continuous` (memory does not grow with the solver's steps)
    adjoint: Adjoint = Adjoint::Discrete, word;
    /// Whether to compute the hypernetwork's layers twice, to save memory: `true`, `false` or `auto`
    recompute: Recompute = Recompute::Auto, word;
    /// Whether each system stands for all with its rank, number of fields and kind of boundary: `true` or `false`
    general: Option<bool> = None, |text: &str| text.parse().map(Some).or(Err("`true` or `false`"));
    /// The most windows of each system that a score is taken on
    windows: usize = 128, |text| whole(text, 1 << 24);
}

pub fn is_length(key: &str) -> bool {
    matches!(key, "steps" | "minutes")
}

fn number(text: &str, is_allowed: fn(f64) -> bool, wanted: &str) -> Result<f64, Wanted> {
    text.parse()
        .ok()
        .filter(|&value: &f64| value.is_finite() && is_allowed(value))
        .ok_or_else(|| format!("a number {wanted}"))
}

fn positive(text: &str) -> Result<f64, Wanted> {
    number(text, |value| value > 0.0, "above 0")
}

fn non_negative(text: &str) -> Result<f64, Wanted> {
    number(text, |value| value >= 0.0, "of 0 or more")
}

fn share(text: &str) -> Result<f64, Wanted> {
    number(text, |value| (0.0..=1.0).contains(&value), "from 0 to 1")
}

/// `1e4` and `10_000` are whole numbers too.
fn whole<T: TryFrom<u64>>(text: &str, most: u64) -> Result<T, Wanted> {
    let value = text
        .replace('_', "")
        .parse::<f64>()
        .ok()
        .filter(|value| value.fract() == 0.0 && (1.0..=most as f64).contains(value));
    value
        .and_then(|value| T::try_from(value as u64).ok())
        .ok_or_else(|| format!("a whole number from 1 to {}", grouped(most)))
}

fn word<T: FromStr + VariantNames>(text: &str) -> Result<T, Wanted> {
    text.to_lowercase().parse().map_err(|_| alternatives(T::VARIANTS.iter().map(|word| format!("`{word}`"))))
}

impl Recipe {
    /// Gives settings other values. A fault is the index of the setting, and what its value must be.
    pub fn set(&mut self, given: &[(&str, String)]) -> Result<(), (usize, Wanted)> {
        let mut lengths = given.iter().enumerate().filter(|(_, (key, _))| is_length(key));
        if lengths.next().is_some() {
            (self.steps, self.minutes) = (None, None);
        }
        if let Some((second, _)) = lengths.next() {
            return Err((second, "left out, since a run has either steps or minutes".into()));
        }
        given
            .iter()
            .enumerate()
            .try_for_each(|(index, (key, text))| self.assign(key, text.trim()).map_err(|wanted| (index, wanted)))
    }

    pub fn with_flags(mut self, flags: &Flags) -> Result<Recipe> {
        let given = flags.given();
        self.set(given).map_err(|(index, wanted)| {
            let (key, text) = &given[index];
            Error::Invalid(format!("--{} must be {wanted}, but it is `{text}`", key.replace('_', "-")))
        })?;
        Ok(self)
    }

    /// Each setting as it would be typed. Of `steps` and `minutes`, one is empty, and so is any that is not set.
    pub fn texts(&self) -> Vec<(&'static str, String)> {
        let all = json!(self);
        let text = |value: &Value| match (value, Axes::deserialize(value)) {
            (_, Ok(axes)) => axes.to_string(),
            (Value::Null, _) => String::new(),
            (Value::String(word), _) => word.clone(),
            (number, _) => number.to_string(),
        };
        Recipe::KEYS.iter().map(|&key| (key, text(&all[key]))).collect()
    }

    /// A run's steps and seconds, if each step takes `per_step`.
    pub fn length(&self, per_step: f64) -> (u64, f64) {
        let seconds = self.steps.map_or(60.0 * self.minutes.unwrap_or(0.0), |steps| steps as f64 * per_step);
        (self.steps.unwrap_or((seconds / per_step).ceil() as u64), seconds)
    }

    /// The frames in the loss when a share `progress` of the run is done. Each doubling takes the same share of it.
    pub fn horizon_at(&self, progress: f64) -> usize {
        let growth = self.final_horizon.unwrap_or(0).max(self.horizon) as f64 / self.horizon as f64;
        (self.horizon as f64 * growth.powf((progress / LENGTHENING).min(1.0))).round() as usize
    }

    /// The most frames in the loss of this update, however far the run is.
    pub fn longest_horizon(&self, step: u64) -> usize {
        self.horizon + (step / STEPS_PER_FRAME) as usize
    }

    /// The learning rate when a share `progress` of the run is done.
    pub fn rate_at(&self, progress: f64) -> f64 {
        if progress < self.warmup {
            return self.rate * (0.01 + 0.99 * progress / self.warmup);
        }
        let fallen = ((progress - self.warmup) / (1.0 - self.warmup)).min(1.0);
        self.rate * (self.final_rate + (1.0 - self.final_rate) * 0.5 * (1.0 + (std::f64::consts::PI * fallen).cos()))
    }
}
