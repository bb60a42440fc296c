_base_ = [
    '../_base_/models/classifier.py',
    '../_base_/datasets/imagenet_448.py',
    '../_base_/schedules/deit_300e.py',
    '../_base_/runtimes/classification.py',
]

model = dict(
    backbone=dict(
        type='PlainViT', patch_size=32, img_size=448, prefix_tokens=1, out_type='cls_token'
    )
)
