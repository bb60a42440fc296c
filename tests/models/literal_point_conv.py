"""Reference for SPNet's Eq. 2, with a C_in x C_out kernel per neighbor. Oracle and baseline."""

import torch


def point_conv(layer, features, neighborhood):
    hidden = layer.hidden(neighborhood.offsets.to(features.dtype)).relu()
    basis = layer.kernels.weight.unflatten(1, (hidden.shape[-1], -1))
    kernels = torch.einsum('tkm,omc->tkoc', hidden, basis)
    return torch.einsum(
        'tkoc,tkc->to', kernels, features[neighborhood.indices] * neighborhood.valid
    )
