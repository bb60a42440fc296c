# A frozen DINOv2-S under a token mixer, a pixel branch and the superpixel head.
_base_ = ['segmentor.py', '../dinov2.py']

model = dict(
    backbone=dict(
        type='PlainViT',
        arch='small',
        img_size=512,
        prefix_tokens=1,
        out_indices=(7, 11),
        out_image=True,
        frozen_stages=12,
        block_layer_scale=_base_.dinov2.backbone.block_layer_scale,
        init_cfg=dict(type='PretrainedViT', model=_base_.dinov2.backbone.init_cfg.model),
    ),
    neck=[
        dict(type='TokenMixer', out_channels=192, dropout=0.1),
        dict(type='PixelDetail'),
    ],
    decode_head=dict(
        type='SuperpixelHead',
        num_convs=0,
        pixel_logits=True,
        loss_decode=dict(type='BlockLoss'),
    ),
)
