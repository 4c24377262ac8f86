"""Rewrites the layers of a detector that ONNX Runtime's CUDA provider runs slowly, without changing what they compute.

The provider fuses little, so its time goes into passes over memory, and each rewrite saves some of those.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_conv_bn_weights


def merge_branches(block: nn.Module) -> nn.Module:
    """A RepVGG block's 3x3 and 1x1 branches as one convolution (Ding et al., 2021)."""
    large, small = (fuse_conv_bn_eval(branch.conv, branch.norm) for branch in (block.conv1, block.conv2))
    large.weight.data += nn.functional.pad(small.weight.data, (1, 1, 1, 1))
    large.bias.data += small.bias.data
    return nn.Sequential(large, block.activation)


def is_pooled_shortcut(layer: nn.Module) -> bool:
    return (
        isinstance(layer, nn.Sequential)
        and len(layer) == 2
        and isinstance(layer[0], nn.AvgPool2d)
        and hasattr(layer[1], "convolution")
    )


def merge_pooling(layer: nn.Sequential) -> nn.Module:
    """A 2x2 average and the 1x1 convolution after it as one convolution. The input's sides must be even."""
    shortcut = layer[1]
    old = shortcut.convolution
    shortcut.convolution = nn.Conv2d(old.in_channels, old.out_channels, kernel_size=2, stride=2, bias=False)
    shortcut.convolution.weight.data = old.weight.data.repeat(1, 1, 2, 2) / 4
    return shortcut


class BlockConvolution(nn.Module):
    """A 3x3 convolution with stride 2 that takes each block of 16 pixels in a row as one pixel with more channels.

    With only an image's three channels, both cuDNN's kernel and the transposition to NHWC before it are slow.
    """

    BLOCK = 16

    def __init__(self, convolution: nn.Conv2d, norm: nn.Module) -> None:
        super().__init__()
        outputs, inputs = convolution.weight.shape[:2]
        # A frozen batch norm has no `eps` attribute, which `fuse_conv_bn_eval` would read.
        statistics = norm.running_mean, norm.running_var, 1e-5
        taps, bias = fuse_conv_bn_weights(convolution.weight, None, *statistics, norm.weight, norm.bias)
        # The axes are: output pixel and channel, input channel, row, and the pixels of three blocks in a row.
        weight = torch.zeros(self.BLOCK // 2, outputs, inputs, 3, 3 * self.BLOCK)
        for pixel in range(self.BLOCK // 2):
            weight[pixel, ..., self.BLOCK + 2 * pixel - 1 : self.BLOCK + 2 * pixel + 2] = taps.data
        weight = weight.reshape(-1, inputs, 3, 3, self.BLOCK).permute(0, 1, 4, 2, 3)
        self.weight = weight.reshape(-1, inputs * self.BLOCK, 3, 3)
        self.bias = bias.data.repeat(self.BLOCK // 2)

    def forward(self, image: Tensor) -> Tensor:
        channels, height, width = (int(side) for side in image.shape[1:])
        blocks = image.reshape(-1, channels, height * width // self.BLOCK, self.BLOCK).transpose(1, 2)
        # The provider's own transpositions to NHWC and back cancel each `permute` here.
        blocks = blocks.reshape(-1, height, width // self.BLOCK, channels * self.BLOCK).permute(0, 3, 1, 2)
        result = nn.functional.conv2d(blocks, self.weight, self.bias, stride=(2, 1), padding=1)
        outputs = len(self.bias) // (self.BLOCK // 2)
        return result.permute(0, 2, 3, 1).reshape(-1, height // 2, width // 2, outputs).permute(0, 3, 1, 2)


def rewrite_stem(stem: nn.Module) -> None:
    first, *_, last = stem.embedder
    first.convolution, first.normalization = BlockConvolution(first.convolution, first.normalization), nn.Identity()
    if isinstance(last.activation, nn.ReLU):
        # ReLU and a maximum commute, and pooling leaves a quarter of the values.
        stem.pooler, last.activation = nn.Sequential(stem.pooler, last.activation), nn.Identity()


@dataclass
class LazyBoxes:
    """Stands in for `head(tokens) + anchors`, of which the model only gathers the best few hundred rows."""

    head: nn.Module
    tokens: Tensor
    anchors: Tensor
    shape = (4,)  # The model reads only `shape[-1]`.

    def __add__(self, anchors: Tensor) -> "LazyBoxes":
        return replace(self, anchors=self.anchors + anchors)

    def gather(self, dim: int, index: Tensor) -> Tensor:
        tokens = self.tokens.gather(dim, index[..., :1].repeat(1, 1, int(self.tokens.shape[-1])))
        return self.head(tokens) + nn.functional.embedding(index[..., 0], self.anchors[0])


class LazyBoxHead(nn.Module):
    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, tokens: Tensor) -> LazyBoxes:
        return LazyBoxes(self.head, tokens, anchors=torch.zeros(1))


class GatherAttention(nn.Module):
    """Deformable attention as one gather and one matrix product, since the provider's GridSample is FP32 only.

    It adds the bias of the value projection after sampling, where there are far fewer values.
    """

    def __init__(self, bias: Tensor) -> None:
        super().__init__()
        self.bias = bias.detach()

    def forward(
        self,
        value: Tensor,
        _shapes: Tensor,
        shapes: list[tuple[int, int]],
        _starts: Tensor,
        locations: Tensor,
        attention: Tensor,
        _step: int,
    ) -> Tensor:
        batch = value.shape[0]
        pixels, heads, depth = (int(side) for side in value.shape[1:])
        queries, levels, points = (int(locations.shape[axis]) for axis in (1, 3, 4))
        sizes = torch.tensor([[int(width), int(height)] for height, width in shapes]).repeat_interleave(points, 0)
        areas = torch.tensor([int(height) * int(width) for height, width in shapes])
        starts = (areas.cumsum(0) - areas).repeat_interleave(points)

        # The axes are: query, head, point, x or y, and the pixel before or after the position.
        position = (locations.reshape(-1, heads, levels * points, 2) * sizes.float() - 0.5)[..., None]
        nearest = position.floor() + torch.tensor([0.0, 1.0])
        inside = torch.minimum(nearest.relu(), (sizes - 1).float()[..., None])
        # A pixel outside the map is replaced by one at the edge, with no weight.
        share = (1 - (position - nearest).abs() - (nearest - inside).abs()).relu()
        strides = torch.stack([torch.ones_like(starts), sizes[:, 0]], -1) * heads
        offset_x, offset_y = (inside.int() * strides.int()[..., None]).split(1, 3)
        share_x, share_y = share.split(1, 3)

        corners = levels * points * 4
        share_y = share_y.reshape(-1, heads, levels * points, 2, 1) * attention.reshape(-1, heads, levels * points, 1, 1)
        weights = (share_x * share_y).reshape(-1, 1, corners)
        first_rows = (starts * heads + torch.arange(heads)[:, None]).int()[..., None, None]
        rows = offset_x + (offset_y.reshape(-1, heads, levels * points, 2, 1) + first_rows)
        rows = rows.reshape(batch, -1) + (torch.arange(batch) * (pixels * heads)).int()[:, None]

        rows = rows.reshape(-1, heads, corners).transpose(1, 2)
        samples = nn.functional.embedding(rows, value.reshape(-1, depth)).reshape(-1, corners, heads * depth)
        # cuBLAS is slow with one row per matrix. So multiply each head's weights by all heads' samples, and
        # keep the diagonal blocks.
        mixed = (weights.reshape(-1, heads, corners) @ samples).reshape(-1, heads * heads, depth)[:, :: heads + 1]
        totals = (weights.reshape(-1, corners) @ torch.ones(corners, 1)).reshape(-1, heads, 1)
        return (mixed + totals * self.bias.reshape(heads, depth)).reshape(-1, queries, heads * depth)


def rewrite(module: nn.Module) -> None:
    """Changes a model in evaluation mode, whose input's sides are multiples of 32."""
    for name, child in module.named_children():
        kind = type(child).__name__
        if kind == "RTDetrRepVggBlock":
            setattr(module, name, merge_branches(child))
        elif kind == "MultiScaleDeformableAttention":
            setattr(module, name, GatherAttention(module.value_proj.bias))
            module.value_proj.bias = None
        elif kind == "RTDetrResNetEmbeddings":
            rewrite_stem(child)
        elif name == "enc_bbox_head" and type(module).__name__ in ("RTDetrModel", "RTDetrV2Model", "DFineModel"):
            setattr(module, name, LazyBoxHead(child))
        elif is_pooled_shortcut(child):
            setattr(module, name, merge_pooling(child))
        else:
            rewrite(child)
