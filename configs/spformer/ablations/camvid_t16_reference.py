# The short baseline run of the CamVid ablations. They vary the backbone, so
# it has no neck, no stage reconstruction loss and no layer-wise learning rate decay.
_base_ = '../camvid_t16.py'

model = dict(
    backbone=dict(out_image=False, locality=False),
    train_cfg=None,
    neck=None,
    decode_head=dict(num_convs=2, pixel_logits=False),
)
optim_wrapper = dict(
    optimizer=dict(lr=2e-4),
    paramwise_cfg=dict(
        layer_decay=1, custom_keys=dict(stages=dict(lr_mult=10.0), decode_head=dict(lr_mult=10.0))
    ),
)
train_cfg = dict(max_iters=300)
