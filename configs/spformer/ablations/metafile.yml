# Written by `python -m benchmarks.model_index`.
# FLOPs are executed multiply-accumulates for one input. No weights are published.
Models:
- Name: spformer_ablations_camvid_t16_first_stage_only
  Config: configs/spformer/ablations/camvid_t16_first_stage_only.py
  Metadata:
    Parameters: 5629019
    FLOPs: 1371511424
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: spformer_ablations_camvid_t16_learned_position
  Config: configs/spformer/ablations/camvid_t16_learned_position.py
  Metadata:
    Parameters: 5869307
    FLOPs: 1418720768
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: spformer_ablations_camvid_t16_one_iteration
  Config: configs/spformer/ablations/camvid_t16_one_iteration.py
  Metadata:
    Parameters: 5638715
    FLOPs: 1376478848
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: spformer_ablations_camvid_t16_reference
  Config: configs/spformer/ablations/camvid_t16_reference.py
  Metadata:
    Parameters: 5728379
    FLOPs: 1418720768
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: spformer_ablations_camvid_t16_scratch
  Config: configs/spformer/ablations/camvid_t16_scratch.py
  Metadata:
    Parameters: 5507003
    FLOPs: 1282087744
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: spformer_ablations_camvid_t16_single_head
  Config: configs/spformer/ablations/camvid_t16_single_head.py
  Metadata:
    Parameters: 5728379
    FLOPs: 1398399488
    Input Size: [224, 224]
  Results:
  - {Task: Semantic Segmentation, Dataset: CamVid, Metrics: null}
- Name: spformer_ablations_imagenet_hierarchical
  Config: configs/spformer/ablations/imagenet_hierarchical.py
  Metadata:
    Parameters: 25581960
    FLOPs: 3524505024
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_ablations_imagenet_hierarchical_svit
  Config: configs/spformer/ablations/imagenet_hierarchical_svit.py
  Metadata:
    Parameters: 25348232
    FLOPs: 3467919040
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_ablations_imagenet_hierarchical_svit_x2
  Config: configs/spformer/ablations/imagenet_hierarchical_svit_x2.py
  Metadata:
    Parameters: 28821256
    FLOPs: 3641474688
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_ablations_imagenet_hierarchical_x2
  Config: configs/spformer/ablations/imagenet_hierarchical_x2.py
  Metadata:
    Parameters: 29203336
    FLOPs: 3705254656
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_ablations_imagenet_s32_first_stage_only
  Config: configs/spformer/ablations/imagenet_s32_first_stage_only.py
  Metadata:
    Parameters: 21907560
    FLOPs: 1088491328
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_ablations_imagenet_s32_learned_position
  Config: configs/spformer/ablations/imagenet_s32_learned_position.py
  Metadata:
    Parameters: 22190824
    FLOPs: 1110110912
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_ablations_imagenet_s32_one_iteration
  Config: configs/spformer/ablations/imagenet_s32_one_iteration.py
  Metadata:
    Parameters: 21933032
    FLOPs: 1090799424
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_ablations_imagenet_s32_single_head
  Config: configs/spformer/ablations/imagenet_s32_single_head.py
  Metadata:
    Parameters: 22158568
    FLOPs: 1103337152
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_ablations_imagenet_s32_svit
  Config: configs/spformer/ablations/imagenet_s32_svit.py
  Metadata:
    Parameters: 21812904
    FLOPs: 1080773632
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spformer_ablations_imagenet_s32_svit_grad
  Config: configs/spformer/ablations/imagenet_s32_svit_grad.py
  Metadata:
    Parameters: 21812904
    FLOPs: 1080773632
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
