from tests.ops.torchvision.roi_samples import KERNEL_DTYPES
from tests.sampling import call, refused, samples


def deformed(m, kernel, stride=(1, 1), pad=(0, 0), dilation=(1, 1), groups=(1, 1), **options):
    """`groups` are those of the weight and of the offsets."""
    batch, sizes, taps = options.get("batch", m.a), (m.d + 5, m.e + 5), kernel[0] * kernel[1]
    channels, filters = groups[0] * groups[1] * max(m.c // 2, 1), groups[0] * max(m.b, 1)
    axes = zip(sizes, kernel, stride, pad, dilation, strict=True)
    output = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
    offset = m(batch, 2 * groups[1] * taps, *output, low=-3, high=3, finite=True)
    if options.get("is_whole"):
        offset = m.tensor(m.index(2, *offset.shape, low=-1))
    use_mask = options.get("use_mask", True)
    mask = m(batch, groups[1] * taps, *output) if use_mask else m(batch, 1)
    tensors = (m(batch, channels, *sizes), m(filters, channels // groups[0], *kernel), offset, mask)
    return call(*tensors, m(filters), *stride, *pad, *dilation, *groups, use_mask)


@samples("torchvision.deform_conv2d", reaches="torchvision._deform_conv2d_backward")
def convolutions(m):
    yield deformed(m, (3, 2), stride=(2, 3), pad=(1, 0), dilation=(1, 2), groups=(2, 3))
    yield deformed(m, (3, 3), pad=(1, 1), is_whole=True)
    yield deformed(m, (1, 1), stride=(2, 1), pad=(0, 2), groups=(3, 1), use_mask=False)
    yield deformed(m, (2, 3), dilation=(3, 1), groups=(1, 2), use_mask=False, batch=1)
    if m.dtype in KERNEL_DTYPES:
        yield deformed(m, (2, 2), batch=0)


@refused("torchvision.deform_conv2d")
def bad_convolutions(m):
    args, _ = deformed(m, (3, 2), groups=(2, 3))
    changes = {
        "offset must have shape": {2: args[2][:, :, 1:]},
        "mask must have shape": {3: args[3][:, 1:]},
        "stride": {5: -1},
        "padding": {7: -1},
        "dilation": {9: 0},
        "input must have": {11: 1},
    }
    for word, change in changes.items():
        yield word, call(*(change.get(i, value) for i, value in enumerate(args)))
