_base_ = '../imagenet_s16.py'

model = dict(
    backbone=dict(_delete_=True, type='HierarchicalSPFormer', drop_path_rate=0.1),
)
