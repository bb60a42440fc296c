# Written by `python -m benchmarks.model_index`.
# FLOPs are executed multiply-accumulates for one input. No weights are published.
Models:
- Name: spnet_imagenet
  Config: configs/spnet/imagenet.py
  Metadata:
    Parameters: 21084000
    FLOPs: 2394244368
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spnet_imagenet_felzenszwalb
  Config: configs/spnet/imagenet_felzenszwalb.py
  Metadata:
    Parameters: 21084000
    FLOPs: 2394244368
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spnet_imagenet_lite
  Config: configs/spnet/imagenet_lite.py
  Metadata:
    Parameters: 13285012
    FLOPs: 1488855688
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spnet_imagenet_patch
  Config: configs/spnet/imagenet_patch.py
  Metadata:
    Parameters: 21084000
    FLOPs: 2394244368
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spnet_imagenet_quickshift
  Config: configs/spnet/imagenet_quickshift.py
  Metadata:
    Parameters: 21084000
    FLOPs: 2394244368
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spnet_imagenet_slic
  Config: configs/spnet/imagenet_slic.py
  Metadata:
    Parameters: 21084000
    FLOPs: 2394244368
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spnet_imagenet_ssn
  Config: configs/spnet/imagenet_ssn.py
  Metadata:
    Parameters: 21084000
    FLOPs: 2394244368
    Input Size: [224, 224]
  Results:
  - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: null}
- Name: spnet_mnist_14_fps
  Config: configs/spnet/mnist_14_fps.py
  Metadata:
    Parameters: 140146
    FLOPs: 3643776
    Input Size: [28, 28]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
- Name: spnet_mnist_14_grid_max
  Config: configs/spnet/mnist_14_grid_max.py
  Metadata:
    Parameters: 140146
    FLOPs: 3643776
    Input Size: [28, 28]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
- Name: spnet_mnist_14_grid_mean
  Config: configs/spnet/mnist_14_grid_mean.py
  Metadata:
    Parameters: 140146
    FLOPs: 3643776
    Input Size: [28, 28]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
- Name: spnet_mnist_14_grid_mid
  Config: configs/spnet/mnist_14_grid_mid.py
  Metadata:
    Parameters: 140146
    FLOPs: 3643776
    Input Size: [28, 28]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
- Name: spnet_mnist_14_lenet
  Config: configs/spnet/mnist_14_lenet.py
  Metadata:
    Parameters: 61706
    FLOPs: 416520
    Input Size: [32, 32]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
- Name: spnet_mnist_14_random
  Config: configs/spnet/mnist_14_random.py
  Metadata:
    Parameters: 140146
    FLOPs: 3643776
    Input Size: [28, 28]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
- Name: spnet_mnist_7_fps
  Config: configs/spnet/mnist_7_fps.py
  Metadata:
    Parameters: 140146
    FLOPs: 1012184
    Input Size: [28, 28]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
- Name: spnet_mnist_7_grid_max
  Config: configs/spnet/mnist_7_grid_max.py
  Metadata:
    Parameters: 140146
    FLOPs: 1012184
    Input Size: [28, 28]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
- Name: spnet_mnist_7_grid_mean
  Config: configs/spnet/mnist_7_grid_mean.py
  Metadata:
    Parameters: 140146
    FLOPs: 1012184
    Input Size: [28, 28]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
- Name: spnet_mnist_7_grid_mid
  Config: configs/spnet/mnist_7_grid_mid.py
  Metadata:
    Parameters: 140146
    FLOPs: 1012184
    Input Size: [28, 28]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
- Name: spnet_mnist_7_lenet
  Config: configs/spnet/mnist_7_lenet.py
  Metadata:
    Parameters: 61706
    FLOPs: 416520
    Input Size: [32, 32]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
- Name: spnet_mnist_7_random
  Config: configs/spnet/mnist_7_random.py
  Metadata:
    Parameters: 140146
    FLOPs: 1012184
    Input Size: [28, 28]
  Results:
  - {Task: Image Classification, Dataset: MNIST, Metrics: null}
