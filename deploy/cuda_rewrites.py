"""Rewrites the layers of a detector that ONNX Runtime's CUDA provider runs slowly, without changing what they compute.

The provider fuses little, so its time goes into passes over memory, and each rewrite saves some of those.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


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

        samples = nn.functional.embedding(rows.reshape(-1, corners), value.reshape(-1, depth))
        mixed = (weights @ samples).reshape(-1, heads, depth)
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
        elif is_pooled_shortcut(child):
            setattr(module, name, merge_pooling(child))
        else:
            rewrite(child)
