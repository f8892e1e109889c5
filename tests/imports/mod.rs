//! `drv import`: recipes from TheRock's runs and from PKGBUILDs.

mod makepkg;
mod pkgbuild;
pub mod therock;
