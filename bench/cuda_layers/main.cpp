// Runs products and convolutions under several of our schedules and several of the libraries' suggestions. It
// compares each result with one in float64, and times each in a CUDA graph. `time_layers.py` is its front
// end.
//
//   cuda_layers SCHEDULES SUGGESTIONS REPEATS [LIBRARY_DIRECTORY...] < layers
//
// A layer is a line of one of these forms, where TYPE is float32, tf32, bfloat16 or float64:
//   matmul TYPE BATCH M N K A_TRANSPOSED B_TRANSPOSED
//   forward|input_grad|weight_grad TYPE BATCH IN OUT GROUPS, and 3 times SIZE KERNEL STRIDE PADDING DILATION
// Each line of output is: layer, variant, estimated cycles, relative error, microseconds.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <deque>
#include <iostream>
#include <random>
#include <set>

#include "cuda/backend.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/launcher.h"
#include "cuda/steps/libraries.h"
#include "cuda/steps/product.h"
#include "cuda/steps/sizes.h"

namespace fl::cuda {
namespace {

struct Variant {
  std::string name;
  double cycles;
  Commands commands;
};

/// A plan of one step, whose slots are two operands, a bias and the result.
struct Layer {
  std::string line;
  DType dtype;
  Plan plan;
  std::vector<Variant> variants;
};

constexpr SlotId kA = 0, kB = 1, kBias = 2, kOut = 3;

void place(Layer& layer, std::initializer_list<int64_t> counts) {
  for (int64_t count : counts) {
    const int64_t bytes = count * size_of(layer.dtype);
    layer.plan.slots.push_back({Slot::Kind::Arena, bytes, layer.plan.arena_bytes});
    layer.plan.arena_bytes += round_up(bytes, kBufferAlignment);
  }
}

MatmulStep parse_matmul(std::istream& in, Layer& layer, bool tf32) {
  int64_t batch, m, n, k, a_transposed, b_transposed;
  require(bool(in >> batch >> m >> n >> k >> a_transposed >> b_transposed), "cannot read ", layer.line);
  place(layer, {batch * m * k, batch * k * n, n, batch * m * n});
  return {layer.dtype,
          batch,
          m,
          n,
          k,
          {kA, m * k, a_transposed ? 1 : k, a_transposed ? m : 1},
          {kB, k * n, b_transposed ? 1 : n, b_transposed ? k : 1},
          kOut,
          b_transposed ? Epilogue{kBias, true} : Epilogue{},
          tf32};
}

ConvStep parse_conv(std::istream& in, Layer& layer, const std::string& pass, bool tf32) {
  ConvGeometry g;
  in >> g.batch >> g.in_channels >> g.out_channels >> g.groups;
  for (WindowAxis& a : g.axes) {
    require(bool(in >> a.input >> a.kernel >> a.stride >> a.padding >> a.dilation), "cannot read ",
            layer.line);
    a.output = (a.input + 2 * a.padding - (a.kernel - 1) * a.dilation - 1) / a.stride + 1;
  }
  const int64_t x = g.batch * volume(g.axes, &WindowAxis::input) * g.in_channels;
  const int64_t y = g.batch * volume(g.axes, &WindowAxis::output) * g.out_channels;
  const int64_t w = g.out_channels * volume(g.axes, &WindowAxis::kernel) * g.in_channels / g.groups;
  if (pass == "forward") {
    place(layer, {x, w, 1, y});
    return {ConvPass::Forward, layer.dtype, g, kA, kB, kOut, {}, tf32};
  }
  if (pass == "input_grad") {
    place(layer, {y, w, 1, x});
    return {ConvPass::InputGrad, layer.dtype, g, kOut, kB, kA, {}, tf32};
  }
  place(layer, {x, y, 1, w});
  return {ConvPass::WeightGrad, layer.dtype, g, kA, kOut, kB, {}, tf32};
}

std::string describe(const ProductSchedule& s) {
  const Tiling& t = s.tiling;
  return text("fragments=", t.fragments_m, 'x', t.fragments_n, " warps=", t.warps_m, 'x', t.warps_n, 'x',
              t.warps_k, " depth=", t.depth, " stages=", t.stages, " patch=", t.a.patch + t.b.patch,
              " splits=", s.splits, " resident=", s.resident_blocks, " chunk=", t.chunk,
              " warpgroups=", t.unit == Unit::Warpgroups);
}

/// What a plan would do comes first. Of schedules that are much alike, only the best is taken.
template <class Kind>
void add_variants(Layer& layer, const Kind& step, const DeviceInfo& device, int schedules, int suggestions) {
  layer.plan.steps = {step};
  const auto add = [&](std::string name, double cycles) -> Commands& {
    return layer.variants.emplace_back(std::move(name), cycles, Commands(layer.plan, device)).commands;
  };
  lower(step, add("chosen", 0));
  const Product product = product_of(step, layer.plan);

  std::vector<ProductSchedule> ranked = schedules_of(product, device);
  std::ranges::stable_sort(ranked, {}, &ProductSchedule::cycles);
  std::set<std::array<int, 6>> kinds;
  for (const ProductSchedule& schedule : ranked) {
    const Tiling& t = schedule.tiling;
    if (kinds.size() < schedules &&
        kinds
            .insert({static_cast<int>(t.unit), t.tile_m(), t.tile_n(), t.threads(),
                     t.a.patch + t.b.patch ? t.chunk : -t.chunk, schedule.splits})
            .second)
      launch_product(product, schedule, kernel_of(step), add(describe(schedule), schedule.cycles));
  }
  for (int rank = 0; rank < suggestions && device.use_libraries; ++rank)
    if (!call_library(step, add(text("library ", rank), 0), rank)) return layer.variants.pop_back();
}

/// The layer runs in float64 if it is to be `exact`.
void parse(Layer& layer, bool exact, const DeviceInfo& device, int schedules, int suggestions) {
  std::istringstream in(layer.line);
  std::string kind, type;
  in >> kind >> type;
  if (exact) type = "float64";
  layer.dtype = type == "bfloat16" ? DType::BFloat16 : type == "float64" ? DType::Float64 : DType::Float32;
  if (kind == "matmul")
    return add_variants(layer, parse_matmul(in, layer, type == "tf32"), device, schedules, suggestions);
  add_variants(layer, parse_conv(in, layer, kind, type == "tf32"), device, schedules, suggestions);
}

/// A bfloat16 is the upper half of a float.
void write_element(std::byte* to, DType dtype, float value) {
  const double wide = value;
  const auto* narrow = reinterpret_cast<const char*>(&value) + (dtype == DType::BFloat16 ? 2 : 0);
  std::memcpy(to, dtype == DType::Float64 ? static_cast<const void*>(&wide) : narrow, size_of(dtype));
}

double read_element(const std::byte* from, DType dtype) {
  if (dtype == DType::Float64) return *reinterpret_cast<const double*>(from);
  if (dtype == DType::Float32) return *reinterpret_cast<const float*>(from);
  return std::bit_cast<float>(uint32_t{*reinterpret_cast<const uint16_t*>(from)} << 16);
}

double relative_error(std::span<const double> actual, std::span<const double> exact) {
  double error = 0, size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error += (actual[i] - exact[i]) * (actual[i] - exact[i]);
    size += exact[i] * exact[i];
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

/// The median over several replays of a graph that repeats the step.
double microseconds(Context& context, Plan plan, const Commands& commands, const Launch& launch,
                    int repeats) {
  plan.steps.resize(repeats, plan.steps.front());
  plan.first_commit = repeats;
  const Schedule schedule = make_schedule(context, plan, std::vector(repeats, commands), Mode::Graph);
  context.reserve_workspace(schedule.workspace_bytes);
  Launcher launcher(context, schedule, launch);
  const Graph graph = launcher.capture();
  constexpr int kReplays = 5;
  std::array<double, 5> times;
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kReplays; ++i) launcher.replay(graph);
    context.synchronize();
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2] / (kReplays * repeats);
}

/// A layer's operands on the GPU: the same random numbers in every layer, cut to the precision of `source`.
class Bench {
 public:
  Bench(const Layer& layer, DType source, Gpu& gpu, Context& context)
      : layer_(layer), gpu_(gpu), context_(context), arena_(gpu.allocate(bytes())) {
    require(arena_, "no memory for ", layer.line);
    std::minstd_rand random;
    for (const Slot& slot : layer.plan.slots) addresses_.push_back(arena_ + slot.offset);
    for (SlotId id : {kA, kB, kBias}) {
      // Drawing each of a large operand's elements would take longer than all its kernels. The period is
      // prime, so that no row, tile or image repeats another.
      constexpr int64_t kPeriod = 65521;
      const int64_t size = size_of(layer.dtype), total = layer.plan.slots[id].bytes;
      std::vector<std::byte> host(kPeriod * size);
      for (size_t at = 0; at < host.size(); at += size) {
        write_element(&host[at], source, random() * 0x1p-30f - 1);
        write_element(&host[at], layer.dtype, read_element(&host[at], source));
      }
      for (int64_t at = 0; at < total; at += host.size())
        gpu.upload(addresses_[id] + at, host.data(), std::min<int64_t>(host.size(), total - at));
    }
  }
  ~Bench() { gpu_.release(arena_, bytes()); }

  Launch launch() const { return {addresses_, {}, arena_, 1}; }

  /// Of a large result, a sample.
  std::vector<double> result_of(const Variant& variant) {
    static std::vector<std::byte> pages;  // Fresh ones would fault for every variant.
    const int64_t result_bytes = layer_.plan.slots[kOut].bytes;
    pages.resize(std::max<size_t>(pages.size(), result_bytes));
    const std::span host(pages.data(), result_bytes);
    FUSELET_DRIVER(cuMemsetD8Async, device_pointer(addresses_[kOut]), 0xff, host.size(), context_.stream);
    const Schedule schedule = make_schedule(context_, layer_.plan, {variant.commands}, Mode::Plain);
    context_.reserve_workspace(schedule.workspace_bytes);
    Launcher(context_, schedule, launch()).run_plainly();
    gpu_.download(host.data(), addresses_[kOut], host.size());
    const int64_t size = size_of(layer_.dtype), count = host.size() / size;
    std::vector<double> sample;
    for (int64_t i = 0; i < count; i += count > 1 << 18 ? 37 : 1)
      sample.push_back(read_element(&host[i * size], layer_.dtype));
    return sample;
  }

 private:
  int64_t bytes() const { return layer_.plan.arena_bytes + kBufferSlack; }

  const Layer& layer_;
  Gpu& gpu_;
  Context& context_;
  std::byte* const arena_;
  std::vector<std::byte*> addresses_;
};

void measure(const Layer& layer, const Layer& in_float64, Gpu& gpu, Context& context, int repeats) {
  const std::vector<double> exact =
      Bench(in_float64, layer.dtype, gpu, context).result_of(in_float64.variants[0]);
  Bench bench(layer, layer.dtype, gpu, context);
  for (const Variant& variant : layer.variants) {
    std::cout << layer.line << '\t' << variant.name << '\t' << std::lround(variant.cycles) << '\t'
              << relative_error(bench.result_of(variant), exact) << '\t'
              << (repeats ? microseconds(context, layer.plan, variant.commands, bench.launch(), repeats) : 0)
              << std::endl;
  }
}

/// A group's kernels compile side by side, and its results are out before the next group starts.
void measure_group(std::span<const std::string> lines, Gpu& gpu, Context& context, int schedules,
                   int suggestions, int repeats) {
  std::deque<Layer> layers;  // Each is followed by its twin in float64.
  for (const std::string& line : lines) {
    parse(layers.emplace_back(line), false, context.info, schedules, suggestions);
    parse(layers.emplace_back(line), true, context.info, 0, 0);
  }
  std::vector<KernelSource> sources;
  for (const Layer& layer : layers)
    for (const Variant& variant : layer.variants)
      for (const Command& command : variant.commands.list)
        if (const auto* launch = std::get_if<KernelLaunch>(&command))
          sources.emplace_back(launch->kernel, launch->operands.size());
  const auto compiled_together = context.kernels.get(sources);
  for (size_t i = 0; i < layers.size(); i += 2) measure(layers[i], layers[i + 1], gpu, context, repeats);
}

void run(int schedules, int suggestions, int repeats) {
  constexpr size_t kGroup = 24;
  const std::unique_ptr<Gpu> gpu = make_backend(0);
  Context& context = Context::of_device(0);
  const CurrentContext current(context.handle);
  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);
  for (size_t first = 0; first < lines.size(); first += kGroup)
    measure_group(std::span(lines).subspan(first, std::min(kGroup, lines.size() - first)), *gpu, context,
                  schedules, suggestions, repeats);
}

}  // namespace
}  // namespace fl::cuda

int main(int count, char** arguments) try {
  fl::require(count >= 4, "usage: cuda_layers SCHEDULES SUGGESTIONS REPEATS [LIBRARY_DIRECTORY...] < layers");
  fl::cuda::set_library_directories({arguments + 4, arguments + count});
  fl::cuda::run(std::stoi(arguments[1]), std::stoi(arguments[2]), std::stoi(arguments[3]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
