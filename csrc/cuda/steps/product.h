// The host's side of kernels/product.cuh, shared by matrix products and convolutions.
#pragma once

#include <array>
#include <optional>

#include "cuda/commands.h"
#include "cuda/kernels/tiling.h"

namespace fl::cuda {

/// The windows of a convolution, as an operand.
struct WindowShape {
  int64_t channels;
  std::array<WindowAxis, kSpatialAxes> axes;
  bool same_taps;  ///< In every product of the batch.
};

struct ProductOperand {
  Staging staging;  ///< Without a patch.
  std::optional<WindowShape> windows;
};

/// out[batch, m, n] = sum over k of a[batch, m, k] b[batch, n, k], as far as choosing a tiling goes.
struct Product {
  DType dtype;
  bool allow_tf32;
  int64_t batch, m, n, k;
  ProductOperand a, b;
  int out_vector;

  bool tensor_cores() const { return dtype == DType::BFloat16 || (dtype == DType::Float32 && allow_tf32); }
  double multiply_adds() const { return static_cast<double>(batch) * m * n * k; }
};

struct ProductSchedule {
  Tiling tiling;
  int64_t tiles;
  int splits;
  int64_t rounds;  ///< The stages that one block multiplies.
  int shared_bytes;
  int resident_blocks;  ///< On one multiprocessor at a time.
  double cycles;        ///< An estimate.
};

double estimate_cycles(const Product& product, const ProductSchedule& schedule, const DeviceInfo& device);

/// Every schedule worth considering. There is at least one.
std::vector<ProductSchedule> schedules_of(const Product& product, const DeviceInfo& device);
ProductSchedule best_schedule(const Product& product, const DeviceInfo& device);

/// A kernel that wraps `tiled_product`. Its parameters are (out, count, bias, relu), then `operands`.
struct ProductKernel {
  std::string header, function;
  std::string constants;  ///< Further members of its Config.
  int64_t index_bound;    ///< Above every offset and position.
  std::vector<Operand> operands;
  SlotId out;
  int64_t out_count, out_columns;
  Epilogue epilogue;
};

std::string config_of(DType dtype, const ProductKernel& kernel, const std::string& members);
std::vector<Operand> operands_of(const ProductKernel& kernel, Operand results);

void launch_product(const Product& product, const ProductSchedule& schedule, const ProductKernel& kernel,
                    Commands& commands);

/// Adds up `splits` partial results into the kernel's output, and applies its epilogue.
void launch_sum(DType dtype, const ProductKernel& kernel, Operand partials, int splits, Commands& commands);

/// Applies an epilogue, if there is one, in place to `count` results in rows of `columns`.
void launch_epilogue(DType dtype, SlotId out, int64_t count, int64_t columns, Epilogue epilogue,
                     Commands& commands);

Product product_of(const MatmulStep& step, const Plan& plan);
Product product_of(const ConvStep& step, const Plan& plan);
ProductKernel kernel_of(const MatmulStep& step);
ProductKernel kernel_of(const ConvStep& step);

constexpr const char* name_of(ConvPass pass) {
  return pass == ConvPass::Forward ? "forward" : pass == ConvPass::InputGrad ? "input_grad" : "weight_grad";
}

/// Adds no command and returns false unless each channel is a group of its own.
bool launch_depthwise(const ConvStep& step, Commands& commands);

}  // namespace fl::cuda
