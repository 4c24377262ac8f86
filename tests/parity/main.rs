//! Each operator gives the same on CUDA as on the CPU, which is the reference.

mod harness;
mod properties;

mod kernels;
mod median;
mod morphology;
mod prepare;
