# Written by `python -m benchmarks.model_index`.
# FLOPs are executed multiply-accumulates for one input. No weights are published.
Models:
- Name: spformer_ade20k_s16
  Config: configs/spformer/ade20k_s16.py
  Metadata:
    Parameters: 22607814
    FLOPs: 33228104704
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_ade20k_s16_augreg
  Config: configs/spformer/ade20k_s16_augreg.py
  Metadata:
    Parameters: 22607814
    FLOPs: 33228104704
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_ade20k_s16_dinov2
  Config: configs/spformer/ade20k_s16_dinov2.py
  Metadata:
    Parameters: 22617030
    FLOPs: 33228104704
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_ade20k_s16_paper
  Config: configs/spformer/ade20k_s16_paper.py
  Metadata:
    Parameters: 22229478
    FLOPs: 32428294144
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_ade20k_s16_scratch
  Config: configs/spformer/ade20k_s16_scratch.py
  Metadata:
    Parameters: 22229478
    FLOPs: 32428294144
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_ade20k_s32
  Config: configs/spformer/ade20k_s32.py
  Metadata:
    Parameters: 23492982
    FLOPs: 7463855104
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_camvid_s16_augreg
  Config: configs/spformer/camvid_s16_augreg.py
  Metadata:
    Parameters: 22248763
    FLOPs: 4951335936
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: spformer_camvid_s16_deit
  Config: configs/spformer/camvid_s16_deit.py
  Metadata:
    Parameters: 22248763
    FLOPs: 4951335936
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: spformer_camvid_s16_dinov2
  Config: configs/spformer/camvid_s16_dinov2.py
  Metadata:
    Parameters: 22257979
    FLOPs: 4951335936
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: spformer_camvid_t16
  Config: configs/spformer/camvid_t16.py
  Metadata:
    Parameters: 5739755
    FLOPs: 1499632704
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: spformer_imagenet_b16
  Config: configs/spformer/imagenet_b16.py
  Metadata:
    Parameters: 87274984
    FLOPs: 17759816832
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_b16_conv
  Config: configs/spformer/imagenet_b16_conv.py
  Metadata:
    Parameters: 87313336
    FLOPs: 17891679360
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_s16
  Config: configs/spformer/imagenet_s16.py
  Metadata:
    Parameters: 22205800
    FLOPs: 4675921664
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_s16_conv
  Config: configs/spformer/imagenet_s16_conv.py
  Metadata:
    Parameters: 22222152
    FLOPs: 4734928640
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_s16_from_deit
  Config: configs/spformer/imagenet_s16_from_deit.py
  Metadata:
    Parameters: 22574824
    FLOPs: 4773030656
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_s32
  Config: configs/spformer/imagenet_s32.py
  Metadata:
    Parameters: 22158568
    FLOPs: 1110110912
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_s32_448
  Config: configs/spformer/imagenet_s32_448.py
  Metadata:
    Parameters: 22215016
    FLOPs: 4704823040
    Input Size: [448, 448]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_s32_conv
  Config: configs/spformer/imagenet_s32_conv.py
  Metadata:
    Parameters: 22169912
    FLOPs: 1134797504
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_s56
  Config: configs/spformer/imagenet_s56.py
  Metadata:
    Parameters: 22145896
    FLOPs: 374706176
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_s56_conv
  Config: configs/spformer/imagenet_s56_conv.py
  Metadata:
    Parameters: 22157240
    FLOPs: 399392768
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_t16
  Config: configs/spformer/imagenet_t16.py
  Metadata:
    Parameters: 5689512
    FLOPs: 1276035968
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_t16_conv
  Config: configs/spformer/imagenet_t16_conv.py
  Metadata:
    Parameters: 5693080
    FLOPs: 1291088768
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_imagenet_t16_from_deit
  Config: configs/spformer/imagenet_t16_from_deit.py
  Metadata:
    Parameters: 5887720
    FLOPs: 1340415552
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_pascal_context_s16
  Config: configs/spformer/pascal_context_s16.py
  Metadata:
    Parameters: 22525163
    FLOPs: 28135212480
    Input Size: [480, 480]
  Results:
  - {Task: Semantic Segmentation, Dataset: Pascal Context, Metrics: null}
- Name: spformer_pascal_context_s16_paper
  Config: configs/spformer/pascal_context_s16_paper.py
  Metadata:
    Parameters: 22146827
    FLOPs: 27429681600
    Input Size: [480, 480]
  Results:
  - {Task: Semantic Segmentation, Dataset: Pascal Context, Metrics: null}
- Name: spformer_pascal_context_s16_scratch
  Config: configs/spformer/pascal_context_s16_scratch.py
  Metadata:
    Parameters: 22146827
    FLOPs: 27429681600
    Input Size: [480, 480]
  Results:
  - {Task: Semantic Segmentation, Dataset: Pascal Context, Metrics: null}
- Name: spformer_pascal_context_s32
  Config: configs/spformer/pascal_context_s32.py
  Metadata:
    Parameters: 23446043
    FLOPs: 6478663680
    Input Size: [480, 480]
  Results:
  - {Task: Semantic Segmentation, Dataset: Pascal Context, Metrics: null}
