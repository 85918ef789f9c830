// A convolution through cuDNN's graph API: describe one operation, ask the heuristic for engines, and take
// the first that is precompiled, repeatable and exact enough.
#include <cudnn.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "cuda/runtime/libraries.h"
#include "cuda/steps/libraries.h"
#include "cuda/steps/product.h"

#define FUSELET_CUDNN(function, ...) check(FUSELET_IMPORT(Cudnn, function)(__VA_ARGS__), #function)

namespace fl::cuda {
namespace {

constexpr int64_t kMostWorkspace = 256 << 20;
constexpr int64_t kX = 'x', kW = 'w', kY = 'y';

void check(cudnnStatus_t status, const char* function) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char cause[512] = "";
  FUSELET_IMPORT(Cudnn, cudnnGetLastErrorString)(cause, sizeof cause);
  fail(
      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ? ErrorKind::Memory : ErrorKind::Runtime,
      function, " failed: ", FUSELET_IMPORT(Cudnn, cudnnGetErrorString)(status), ' ', cause);
}

cudnnHandle_t handle_of(int device) {
  static std::mutex mutex;
  static std::map<int, cudnnHandle_t> handles;
  const std::lock_guard lock(mutex);
  cudnnHandle_t& handle = handles[device];
  if (!handle) FUSELET_CUDNN(cudnnCreate, &handle);
  return handle;
}

/// Keeps alive the descriptors that it is built from. One that cuDNN rejects is not `valid`, and neither is
/// any that is built from it.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw;
    FUSELET_CUDNN(cudnnBackendCreateDescriptor, type, &raw);
    raw_.reset(raw, FUSELET_IMPORT(Cudnn, cudnnBackendDestroyDescriptor));
  }

  Descriptor& set(Name name, Type type, int64_t count, const void* values) {
    valid_ = valid_ && FUSELET_IMPORT(Cudnn, cudnnBackendSetAttribute)(raw(), name, type, count, values) ==
                           CUDNN_STATUS_SUCCESS;
    return *this;
  }
  Descriptor& set(Name name, Type type, auto value) { return set(name, type, 1, &value); }
  Descriptor& set(Name name, const Shape& values) {
    return set(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  Descriptor& set(Name name, const Descriptor& part) {
    valid_ = valid_ && part.valid_;
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.raw());
  }

  Descriptor& finalize() {
    valid_ = valid_ && FUSELET_IMPORT(Cudnn, cudnnBackendFinalize)(raw()) == CUDNN_STATUS_SUCCESS;
    return *this;
  }

  /// Returns how many values there are.
  int64_t get(Name name, Type type, int64_t most, void* values) const {
    int64_t count = 0;
    FUSELET_CUDNN(cudnnBackendGetAttribute, raw(), name, type, most, &count, values);
    return count;
  }

  bool valid() const { return valid_; }
  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<std::remove_pointer_t<cudnnBackendDescriptor_t>> raw_;
  bool valid_ = true;
};

cudnnDataType_t data_type(DType dtype) {
  return dtype == DType::BFloat16  ? CUDNN_DATA_BFLOAT16
         : dtype == DType::Float32 ? CUDNN_DATA_FLOAT
                                   : CUDNN_DATA_DOUBLE;
}

/// cuDNN takes two or three spatial axes.
std::span<const WindowAxis> axes_of(const ConvGeometry& g) {
  const WindowAxis& depth = g.axes[0];
  return std::span(g.axes).subspan(depth.input == 1 && depth.output == 1 && depth.kernel == 1 &&
                                   depth.padding == 0);
}

Shape along_axes(const ConvGeometry& g, auto size) {
  Shape sizes;
  for (const WindowAxis& axis : axes_of(g)) sizes.push_back(std::invoke(size, axis));
  return sizes;
}

/// Sizes are listed channels-first, and the strides make the tensor channels-last.
Descriptor tensor(int64_t id, DType dtype, int64_t alignment, int64_t outer, int64_t channels, Shape sizes) {
  sizes.insert_at(0, channels);
  sizes.insert_at(0, outer);
  Strides strides(sizes.size(), 1);
  strides[0] = channels;
  for (size_t axis = sizes.size() - 1; axis >= 2; --axis) {
    strides[axis] = strides[0];
    strides[0] *= sizes[axis];
  }
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Shape{id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Shape{std::min<int64_t>(alignment, 32)})
      .finalize();
}

/// Equal to the front padding where that gives the same output, because more engines take it.
int64_t back_padding(const WindowAxis& a) {
  const int64_t needed = (a.output - 1) * a.stride + (a.kernel - 1) * a.dilation + 1 - a.input - a.padding;
  return needed <= a.padding && a.padding < needed + a.stride ? a.padding : std::max<int64_t>(needed, 0);
}

Descriptor convolution(const ConvStep& step) {
  const ConvGeometry& g = step.geometry;
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(arithmetic_type(step.dtype)))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Shape{std::ssize(axes_of(g))})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, along_axes(g, &WindowAxis::padding))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, along_axes(g, back_padding))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, along_axes(g, &WindowAxis::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, along_axes(g, &WindowAxis::stride))
      .finalize();
}

struct PassNames {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name alpha, beta, convolution, x, w, y;
};

#define FUSELET_PASS(operation, pass, x, w, y)                                                              \
  PassNames {                                                                                               \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR,                                           \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA,    \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##x, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##w, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##y        \
  }
constexpr PassNames kPasses[] = {FUSELET_PASS(FORWARD, FORWARD, X, W, Y),
                                 FUSELET_PASS(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                 FUSELET_PASS(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};
#undef FUSELET_PASS

/// cuDNN infers the groups from the channels of x and w.
Descriptor operation_graph(const ConvStep& step, const Plan& plan, cudnnHandle_t handle) {
  const ConvGeometry& g = step.geometry;
  const PassNames& names = kPasses[static_cast<int>(step.pass)];
  Descriptor operation(names.operation);
  operation.set(names.convolution, convolution(step))
      .set(names.x, tensor(kX, step.dtype, plan.slots[step.x].alignment, g.batch, g.in_channels,
                           along_axes(g, &WindowAxis::input)))
      .set(names.w, tensor(kW, step.dtype, plan.slots[step.w].alignment, g.out_channels,
                           g.in_channels / g.groups, along_axes(g, &WindowAxis::kernel)))
      .set(names.y, tensor(kY, step.dtype, plan.slots[step.y].alignment, g.batch, g.out_channels,
                           along_axes(g, &WindowAxis::output)));
  if (step.dtype == DType::Float64) {
    operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
  } else {
    operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0f).set(names.beta, CUDNN_TYPE_FLOAT, 0.0f);
  }
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation.finalize())
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .finalize();
}

std::vector<Descriptor> suggestions(const Descriptor& heuristic) {
  const int64_t count =
      heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  std::vector<Descriptor> configs;
  std::vector<cudnnBackendDescriptor_t> raw;
  for (int64_t i = 0; i < count; ++i)
    raw.push_back(configs.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).raw());
  if (count == 0) return configs;
  const int64_t filled =
      heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, raw.data());
  configs.erase(configs.begin() + std::min(filled, count), configs.end());
  return configs;
}

bool is_acceptable(const Descriptor& config, const ConvStep& step) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.raw();
  config.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &raw);

  std::vector<cudnnBackendBehaviorNote_t> behaviours(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  behaviours.resize(engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, behaviours.size(),
                               behaviours.data()));
  if (std::ranges::count(behaviours, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION)) return false;

  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(
      engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), notes.data()));
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION || note == CUDNN_NUMERICAL_NOTE_FFT ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && step.dtype == DType::Float32 && !step.allow_tf32);
  });
}

void execute(cudnnHandle_t handle, const Descriptor& plan, CUstream stream,
             std::span<void* const> addresses) {
  const Descriptor pack =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Shape{kX, kW, kY})
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, addresses.data())
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, addresses[3])
          .finalize();
  FUSELET_CUDNN(cudnnSetStream, handle, stream);
  FUSELET_CUDNN(cudnnBackendExecute, handle, plan.raw(), pack.raw());
}

}  // namespace

bool call_library(const ConvStep& step, Commands& commands, int rank) {
  const cudnnHandle_t handle = handle_of(commands.device.index);
  const Descriptor heuristic =
      Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
          .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operation_graph(step, commands.plan, handle))
          .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
          .finalize();
  if (!heuristic.valid()) return false;
  for (const Descriptor& config : suggestions(heuristic)) {
    if (!is_acceptable(config, step)) continue;
    const Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)
                                .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
                                .finalize();
    if (!plan.valid()) continue;
    int64_t workspace = 0;
    plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace);
    if (workspace > kMostWorkspace || rank-- > 0) continue;

    // The plan refers to the operation graph, which the heuristic keeps alive.
    commands.call({slot(step.x), slot(step.w), slot(step.y), commands.workspace(workspace)},
                  [handle, heuristic, plan](CUstream stream, std::span<void* const> addresses) {
                    execute(handle, plan, stream, addresses);
                  });
    const ProductKernel result = kernel_of(step);
    launch_epilogue(step.dtype, result.out, result.out_count, result.out_columns, step.epilogue, commands);
    return true;
  }
  return false;
}

}  // namespace fl::cuda
