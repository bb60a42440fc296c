# A short run that compares pretrained ViTs.
_base_ = 'camvid_t16.py'

model = dict(
    backbone=dict(
        arch='small', pixel_dims=64, init_cfg=dict(model='deit_small_patch16_224.fb_in1k')
    ),
)
train_cfg = dict(max_iters=300)
