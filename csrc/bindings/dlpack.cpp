// DLPack 1.0. Values never change, and clones and the tape share them, but PyTorch and CuPy ignore the flag
// that says read-only. So an import copies, and so does an export unless it is told not to. Nothing reuses or
// overwrites a lent buffer until the borrower lets go.
#include <algorithm>
#include <array>

#include "bindings/api.h"
#include "core/layout.h"
#include "cuda/backend.h"
#include "graph/evaluate.h"
#include "graph/transfer.h"

namespace fl::bindings {
namespace {

enum : int32_t { kDlCpu = 1, kDlCuda = 2, kDlPinned = 3 };
enum : uint64_t { kReadOnly = 1, kCopied = 2 };
constexpr int64_t kLegacyStream = 1, kNoStream = -1;

struct DlType {
  uint8_t code, bits;
  uint16_t lanes = 1;

  bool operator==(const DlType&) const = default;
};

constexpr std::array<DlType, kDTypeCount> kDlTypes{
    {{6, 8}, {1, 8}, {0, 32}, {0, 64}, {4, 16}, {2, 32}, {2, 64}}};

struct DlTensor {
  void* data;
  int32_t device_type, device_index;
  int32_t rank;
  DlType type;
  int64_t *shape, *strides;
  uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char *kName = "dltensor", *kUsedName = "used_dltensor";
  DlTensor tensor;
  void* owner;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char *kName = "dltensor_versioned", *kUsedName = "used_dltensor_versioned";
  uint32_t major = 1, minor = 0;
  void* owner;
  void (*deleter)(Versioned*);
  uint64_t flags;
  DlTensor tensor;
};

using Pair = std::pair<int, int>;

Pair dl_device(Device device) { return {device.is_cpu() ? kDlCpu : kDlCuda, device.index}; }

template <class Managed>
struct Loan {
  Managed managed;
  Ref<Buffer> buffer;
  Device device;
  Shape shape, strides;

  static void end(Managed* managed) {
    if (!Py_IsInitialized()) return;
    const py::gil_scoped_acquire gil;
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(managed->owner));
    try {
      // The borrower's kernels may still be queued.
      if (!loan->device.is_cpu()) cuda::gpu_of(loan->device).order_after_others();
    } catch (const Error&) {
      // The device is unusable, so nothing can overwrite the buffer.
    }
  }
};

template <class Managed>
py::capsule lend(const Value& value, Managed managed) {
  (value->buffer->whole ? value->buffer->whole : value->buffer)->lent = true;
  auto* loan = new Loan<Managed>{managed, value->buffer, value->device, value->shape, value->strides};
  const auto [type, index] = dl_device(value->device);
  loan->managed.tensor = {value->buffer->address(),
                          type,
                          index,
                          static_cast<int32_t>(loan->shape.size()),
                          kDlTypes[static_cast<int>(value->dtype)],
                          loan->shape.data(),
                          loan->strides.data(),
                          0};
  loan->managed.owner = loan;
  loan->managed.deleter = Loan<Managed>::end;
  return py::capsule(&loan->managed, Managed::kName, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Managed::kName))
      Loan<Managed>::end(static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName)));
  });
}

Value copy_in(const std::byte* data, DType dtype, const Shape& shape, Device device) {
  if (device.is_cpu()) return upload(data, dtype, shape, device);
  Value copy = allocate_value(dtype, shape, device);
  if (copy->bytes()) cuda::gpu_of(device).copy(copy->buffer->address(), data, copy->bytes());
  return copy;
}

Value private_copy(const Value& stored) {
  const Ref<Buffer> pinned = stored->buffer;
  const Strides strides = stored->strides;
  Value copy = copy_in(pinned->address(), stored->dtype, stored->shape, stored->device);
  copy->strides = strides;
  return copy;
}

py::capsule export_tensor(const Tensor& tensor, std::optional<int64_t> stream,
                          std::optional<Pair> max_version, std::optional<Pair> wanted_device,
                          std::optional<bool> copy) {
  if (tensor.requires_grad())
    throw py::buffer_error("__dlpack__: the tensor requires a gradient; call .detach() first");
  Value value = tensor.value();
  const bool copied = copy != false;
  if (wanted_device && *wanted_device != dl_device(value->device)) {
    if (*wanted_device != dl_device(kCpu) || !copied)
      throw py::buffer_error(
          text("__dlpack__: a tensor on ", value->device, " can only be copied to the CPU"));
    value = to_host(value);
  } else {
    evaluate(value);
    if (copied) value = private_copy(value);
  }
  if (!value->device.is_cpu() && stream != kNoStream)
    cuda::gpu_of(value->device).order_before(stream.value_or(kLegacyStream));
  if (max_version && max_version->first >= 1)
    return lend(value, Versioned{.flags = copied ? kCopied : kReadOnly});
  return lend(value, Unversioned{});
}

/// Returns a flat copy of the memory that the elements span, with their shape and strides.
py::tuple copy_span(const DlTensor& source) {
  const auto type = std::ranges::find(kDlTypes, source.type);
  if (type == kDlTypes.end())
    fail(ErrorKind::Type, "from_dlpack: no dtype holds DLPack type code ", int{source.type.code}, " with ",
         int{source.type.bits}, " bits");
  const auto dtype = static_cast<DType>(type - kDlTypes.begin());
  const bool on_host = source.device_type == kDlCpu || source.device_type == kDlPinned;
  require(on_host || source.device_type == kDlCuda, "from_dlpack: cannot read DLPack device type ",
          source.device_type);
  const Device device = on_host ? kCpu : Device{DeviceKind::Cuda, static_cast<uint8_t>(source.device_index)};

  const Shape shape(source.shape, source.shape + source.rank);
  Strides strides =
      source.strides ? Strides(source.strides, source.strides + source.rank) : row_major_strides(shape);
  // CuPy divides a negative stride in bytes as if it were unsigned. Wrapping, as an address does, undoes
  // that.
  for (int64_t& stride : strides)
    stride = static_cast<int64_t>(uint64_t(stride) * size_of(dtype)) / size_of(dtype);
  int64_t lowest = 0, highest = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    (strides[axis] < 0 ? lowest : highest) += (shape[axis] - 1) * strides[axis];
  const std::byte* first =
      static_cast<const std::byte*>(source.data) + source.byte_offset + lowest * size_of(dtype);
  const int64_t count = element_count(shape) ? highest - lowest + 1 : 0;
  return py::make_tuple(Tensor(copy_in(first, dtype, {count}, device)), shape, strides);
}

template <class Managed>
py::tuple consume(py::capsule capsule) {
  Managed* managed = capsule.get_pointer<Managed>();
  if constexpr (std::is_same_v<Managed, Versioned>)
    require(managed->major == 1, "from_dlpack: cannot read DLPack version ", managed->major);
  py::tuple result = copy_span(managed->tensor);
  capsule.set_name(Managed::kUsedName);
  if (managed->deleter) managed->deleter(managed);
  return result;
}

py::tuple import_capsule(const py::object& capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName)) return consume<Versioned>(capsule);
  if (PyCapsule_IsValid(capsule.ptr(), Unversioned::kName)) return consume<Unversioned>(capsule);
  refuse("from_dlpack", "an object with __dlpack__, or an unused DLPack capsule", capsule);
}

}  // namespace

void bind_dlpack(Api& api) {
  api.method("__dlpack__", &export_tensor, py::kw_only(), "stream"_a = py::none(),
             "max_version"_a = py::none(), "dl_device"_a = py::none(), "copy"_a = py::none());
  api.method("__dlpack_device__", [](const Tensor& tensor) { return dl_device(tensor.device()); });
  api.function("import_dlpack", &import_capsule, "capsule"_a);
}

}  // namespace fl::bindings
