# Written by `python -m benchmarks.model_index`.
# FLOPs are executed multiply-accumulates for one input. No weights are published.
Models:
- Name: baselines_ade20k_deit_s16
  Config: configs/baselines/ade20k_deit_s16.py
  Metadata:
    Parameters: 22040982
    FLOPs: 31808037888
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: baselines_ade20k_deit_s16_scratch
  Config: configs/baselines/ade20k_deit_s16_scratch.py
  Metadata:
    Parameters: 22040982
    FLOPs: 31808037888
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: baselines_camvid_deit_t16
  Config: configs/baselines/camvid_deit_t16.py
  Metadata:
    Parameters: 5526347
    FLOPs: 1253905152
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: baselines_camvid_deit_t16_scratch
  Config: configs/baselines/camvid_deit_t16_scratch.py
  Metadata:
    Parameters: 5526347
    FLOPs: 1253905152
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: baselines_camvid_deit_t16_segmenter
  Config: configs/baselines/camvid_deit_t16_segmenter.py
  Metadata:
    Parameters: 6527254
    FLOPs: 1484809728
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: baselines_camvid_deit_t16_upernet
  Config: configs/baselines/camvid_deit_t16_upernet.py
  Metadata:
    Parameters: 6993707
    FLOPs: 3057277440
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: baselines_imagenet_deit_b16
  Config: configs/baselines/imagenet_deit_b16.py
  Metadata:
    Parameters: 86566888
    FLOPs: 17563828224
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: baselines_imagenet_deit_s16
  Config: configs/baselines/imagenet_deit_s16.py
  Metadata:
    Parameters: 22050280
    FLOPs: 4598882304
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: baselines_imagenet_deit_s32
  Config: configs/baselines/imagenet_deit_s32.py
  Metadata:
    Parameters: 22878568
    FLOPs: 1142909952
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: baselines_imagenet_deit_s32_448
  Config: configs/baselines/imagenet_deit_s32_448.py
  Metadata:
    Parameters: 22935016
    FLOPs: 4772290560
    Input Size: [448, 448]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: baselines_imagenet_deit_t16
  Config: configs/baselines/imagenet_deit_t16.py
  Metadata:
    Parameters: 5717224
    FLOPs: 1253683200
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: baselines_pascal_context_deit_s16
  Config: configs/baselines/pascal_context_deit_s16.py
  Metadata:
    Parameters: 21958331
    FLOPs: 26898900480
    Input Size: [480, 480]
  Results:
  - {Task: Semantic Segmentation, Dataset: Pascal Context, Metrics: null}
- Name: baselines_pascal_context_deit_s16_scratch
  Config: configs/baselines/pascal_context_deit_s16_scratch.py
  Metadata:
    Parameters: 21958331
    FLOPs: 26898900480
    Input Size: [480, 480]
  Results:
  - {Task: Semantic Segmentation, Dataset: Pascal Context, Metrics: null}
