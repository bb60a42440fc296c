# Initialized to reproduce the ImageNet-21k ViT-S.
_base_ = 'custom_s16_deit.py'

model = dict(backbone=dict(init_cfg=dict(model='vit_small_patch16_224.augreg_in21k_ft_in1k')))
