# SuperpixelHead on mmseg's Swin-T.
_base_ = '../ade20k_s16.py'

weights = (
    'https://download.openmmlab.com/mmsegmentation/v0.5/pretrain/swin/'
    'swin_tiny_patch4_window7_224_20220317-1cdeb081.pth'
)
model = dict(
    backbone=dict(
        _delete_=True,
        type='SwinTransformer',
        out_indices=(0, 3),
        init_cfg=dict(type='Pretrained', checkpoint=weights),
    ),
    decode_head=dict(in_channels=(96, 768), strides=(4, 32)),
)
# Swin's pretrained layers are also named `stages`.
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(stages=dict(lr_mult=1.0))))
