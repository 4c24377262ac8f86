//! Kernel arguments that describe device memory. The structs mirror kernels/common.cuh.

use bytemuck::{Pod, Zeroable};

use super::Cuda;
use crate::geometry::Size;
use crate::ops::flow_field::FlowField;
use crate::ops::{Buffer, DeviceFrame, Element, Image, List, Result};

/// A pitched image. The default has a null address, which kernels take as absent.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Plane {
    pub(super) address: u64,
    pub(super) pitch: u32,
    pub(super) width: u16,
    pub(super) height: u16,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ListArgument {
    items: u64,
    counts: u64,
    capacity: u32,
    unused: u32,
}

impl Plane {
    pub(super) fn size(&self) -> Size {
        Size::new(self.width.into(), self.height.into())
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct FieldArgument {
    vectors: Plane,
    shift: u32,
    unused: u32,
}

/// One component of a decoded frame.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Samples {
    address: u64,
    pitch: u32,
    width: u16,
    height: u16,
    step: u8,
    shift_x: u8,
    shift_y: u8,
    bits: u8,
    unused: u32,
}

impl<T: Element> Buffer<Cuda, T> {
    pub(super) fn address(&self) -> u64 {
        self.memory.address
    }
}

impl<T: Element> Image<Cuda, T> {
    pub(super) fn plane(&self) -> Plane {
        Plane {
            address: self.buffer.address(),
            pitch: self.pitch() as u32,
            width: self.size().width as u16,
            height: self.size().height as u16,
        }
    }
}

impl<T: Element> List<Cuda, T> {
    pub(super) fn argument(&self) -> ListArgument {
        ListArgument {
            items: self.items.address(),
            counts: self.counts.address(),
            capacity: self.capacity() as u32,
            unused: 0,
        }
    }
}

impl FlowField<Cuda> {
    pub(super) fn argument(&self) -> FieldArgument {
        FieldArgument {
            vectors: self.vectors.plane(),
            shift: self.shift,
            unused: 0,
        }
    }
}

impl DeviceFrame<Cuda> {
    pub(super) fn samples(&self) -> Result<[Samples; 3]> {
        let format = self.format()?;
        Ok(format.components.map(|component| Samples {
            address: self.pixels.address + component.offset as u64,
            pitch: component.pitch as u32,
            width: component.size(format.size).width as u16,
            height: component.size(format.size).height as u16,
            step: component.step as u8,
            shift_x: component.shift_x as u8,
            shift_y: component.shift_y as u8,
            bits: format.depth.bits() as u8,
            unused: 0,
        }))
    }
}
