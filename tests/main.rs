//! Tests of the real binary. They are one program, so that a small machine links once.

mod support;

mod archives;
mod bisect;
mod budget;
mod caches;
mod cli;
mod commands;
mod debian;
mod downloads;
mod explain;
mod exports;
mod frozen;
mod git;
mod hrx;
mod images;
mod imports;
mod layers;
mod readme;
mod realise;
mod recipes;
mod release;
mod rocm;
mod sandbox;
mod slurm;
mod store;
mod testing;
mod tutorial;
mod update;
mod using;
