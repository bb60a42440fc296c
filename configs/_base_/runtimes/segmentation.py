_base_ = 'common.py'

default_scope = 'mmseg'
visualizer = dict(type='FastSegVisualizer', vis_backends=[dict(type='LocalVisBackend')])
log_processor = dict(by_epoch=False)
tta_model = dict(type='MeanProbabilityTTA')
sync_bn = 'torch'  # on several GPUs, for every BatchNorm, in any backbone or head
