# The paper's architecture, initialized from a checkpoint of imagenet_s16.py:
# --cfg-options model.backbone.init_cfg.checkpoint=work_dirs/imagenet_s16/epoch_300.pth
_base_ = 'pascal_context_s16_scratch.py'

model = dict(backbone=dict(init_cfg=dict(type='Pretrained', checkpoint=None, prefix='backbone.')))
