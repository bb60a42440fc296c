# The dataset at --data-root, as augmented views with cached tokens.
_base_ = 'custom.py'

train_dataloader = dict(
    num_workers=0,
    dataset=dict(
        _delete_=True,
        type='TokenViews',
        dataset=dict(
            type='FolderDataset', data_root=None, split='train', pipeline=_base_.train_pipeline[:2]
        ),
        pipeline=[
            dict(
                type='RandomScaleCrop',
                crop_size=(480, 480),
                ratio_range=(0.8, 1.25),
                cat_max_ratio=0.9999,
            ),
            dict(type='FastRandomFlip', prob=0.5),
        ],
        views=200,
        cached_steps=600,
        cached_batch=8,
        cached_crop=128,
        crop=256,
        cell_size=16,
    ),
)
val_dataloader = dict(num_workers=0)
test_dataloader = dict(num_workers=0)
