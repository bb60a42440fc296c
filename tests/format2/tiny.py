_base_ = __import__('spformer_mm').shipped_config('spformer/custom_t16')
model = dict(
    backbone=dict(arch=dict(_delete_=True, embed_dims=8, num_heads=2, pixel_dims=4, cross_heads=2, depth=3), pixel_dims=4, img_size=32, layer_scale=0.1, locality=True, init_cfg=None),
    neck=dict(in_channels=(3, 4), out_channels=4),
    decode_head=dict(in_channels=(4, 8), channels=4),
)
train_dataloader = dict(batch_size=2, num_workers=0)
val_dataloader = dict(num_workers=0)
test_dataloader = dict(num_workers=0)
optim_wrapper = dict(optimizer=dict(lr=0.02))
param_scheduler = [dict(type='PolyLR', power=1.0, by_epoch=False)]
train_cfg = dict(max_iters=40)
default_hooks = dict(checkpoint=dict(interval=36))
randomness = dict(seed=3)
