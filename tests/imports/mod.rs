//! `drv import`: recipes from TheRock's runs and from PKGBUILDs.

mod pkgbuild;
pub mod therock;
