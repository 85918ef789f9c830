#include <cmath>

#include "core/error.h"
#include "trial.h"

namespace fl::bench {
namespace {

/// The input position that a tap of an output reads, or -1 in the padding.
int64_t input_of(const WindowAxis& a, int64_t output, int64_t tap) {
  const int64_t position = output * a.stride - a.padding + tap * a.dilation;
  return position >= 0 && position < a.input ? position : -1;
}

/// The output whose tap reads an input position, or -1.
int64_t output_of(const WindowAxis& a, int64_t input, int64_t tap) {
  const int64_t scaled = input + a.padding - tap * a.dilation;
  return scaled >= 0 && scaled % a.stride == 0 && scaled / a.stride < a.output ? scaled / a.stride : -1;
}

/// The definition of each pass, one element at a time.
struct Reference {
  using Length = long long WindowAxis::*;

  int64_t count(Length length) const { return g.axes[0].*length * (g.axes[1].*length) * (g.axes[2].*length); }

  /// Follows a tap from a pixel of one tensor to that of the other. Pixels are numbered through the batch.
  int64_t follow(int64_t pixel, int64_t tap, Length from, Length to, decltype(input_of) move) const {
    int64_t result = 0, stride = 1;
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      const WindowAxis& a = g.axes[axis];
      const int64_t position = move(a, pixel % a.*from, tap % a.kernel);
      if (position < 0) return -1;
      result += position * stride;
      stride *= a.*to, pixel /= a.*from, tap /= a.kernel;
    }
    return result + pixel * stride;
  }

  /// Where the step has an element of x or y, which formulas number channels-last.
  int64_t place(int64_t index, int64_t channels, Length length) const {
    const int64_t pixel = index / channels, pixels = count(length);
    return row_major ? (pixel / pixels * channels + index % channels) * pixels + pixel % pixels : index;
  }
  /// The inverse of `place`.
  int64_t number(int64_t place, int64_t channels, Length length) const {
    const int64_t pixels = count(length), plane = place / pixels;
    return row_major ? (plane / channels * pixels + place % pixels) * channels + plane % channels : place;
  }
  double x_at(int64_t pixel, int64_t c) const {
    return trial.at(x, place(pixel * g.in_channels + c, g.in_channels, &WindowAxis::input));
  }
  double y_at(int64_t pixel, int64_t k) const {
    return trial.at(y, place(pixel * g.out_channels + k, g.out_channels, &WindowAxis::output));
  }

  double forward(int64_t index) const {
    const int64_t k = index % g.out_channels, first = k / outputs * inputs;
    double sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t pixel =
          follow(index / g.out_channels, tap, &WindowAxis::output, &WindowAxis::input, input_of);
      for (int64_t c = 0; pixel >= 0 && c < inputs; ++c)
        sum += x_at(pixel, first + c) * trial.at(w, (k * taps + tap) * inputs + c);
    }
    return sum;
  }

  double input_grad(int64_t index) const {
    const int64_t c = index % inputs, first = index % g.in_channels / inputs * outputs;
    double sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t pixel =
          follow(index / g.in_channels, tap, &WindowAxis::input, &WindowAxis::output, output_of);
      for (int64_t k = first; pixel >= 0 && k < first + outputs; ++k)
        sum += y_at(pixel, k) * trial.at(w, (k * taps + tap) * inputs + c);
    }
    return sum;
  }

  double weight_grad(int64_t index) const {
    const int64_t k = index / inputs / taps, tap = index / inputs % taps,
                  c = k / outputs * inputs + index % inputs;
    double sum = 0;
    for (int64_t output = 0; output < g.batch * count(&WindowAxis::output); ++output) {
      const int64_t pixel = follow(output, tap, &WindowAxis::output, &WindowAxis::input, input_of);
      if (pixel >= 0) sum += x_at(pixel, c) * y_at(output, k);
    }
    return sum;
  }

  const Trial& trial;
  ConvGeometry g;
  bool row_major;
  SlotId x = kNoSlot, w = kNoSlot, y = kNoSlot;
  int64_t inputs = g.in_channels / g.groups, outputs = g.out_channels / g.groups,
          taps = count(&WindowAxis::kernel);
};

struct Layer {
  ConvGeometry geometry;
  int terms = 0;  ///< Of the epilogue: a bias and ReLU, then a scale and a fixed filter, then all.
  DType dtype = DType::Float32;
  bool constant = false;  ///< Equal terms round the same way, which is the worst case for a long sum.
  double density = 1;     ///< Of x in the forward pass, and of y in the others.
  bool row_major = false;
};

void set_up(Trial& trial, const Layer& layer, ConvPass pass) {
  const ConvGeometry& g = layer.geometry;
  Reference r{trial, g, layer.row_major};
  const int64_t x_size = g.batch * r.count(&WindowAxis::input) * g.in_channels;
  const int64_t y_size = g.batch * r.count(&WindowAxis::output) * g.out_channels;
  const int64_t w_size = g.out_channels * r.taps * r.inputs;
  const Trial::Formula tenth = [](int64_t) { return 0.1; };
  const auto input = [&](int64_t size, double density = 1) {
    return layer.constant ? trial.input(layer.dtype, size, tenth)
                          : trial.sparse_input(layer.dtype, size, density);
  };
  if (pass != ConvPass::InputGrad) r.x = input(x_size, pass == ConvPass::Forward ? layer.density : 1);
  if (pass != ConvPass::WeightGrad) r.w = input(w_size);
  if (pass != ConvPass::Forward) r.y = input(y_size, layer.density);

  const int64_t channels = pass == ConvPass::Forward ? g.out_channels : g.in_channels;
  const double ceiling = 0.5 * std::sqrt(r.taps * r.inputs) + 1;
  const int terms = pass == ConvPass::WeightGrad ? 0 : layer.terms;
  Epilogue epilogue;
  if (terms > 0) epilogue = {input(channels), true};
  if (terms > 1) epilogue.scale = input(channels);
  if (terms > 2) {
    epilogue.addend = input(pass == ConvPass::Forward ? y_size : x_size);
    epilogue.ceiling = trial.argument({.real = ceiling});
  }
  const auto output = [&](int64_t size, double (Reference::*formula)(int64_t) const) {
    return trial.output(layer.dtype, size, [=](int64_t place) {
      const int64_t index =
          pass == ConvPass::WeightGrad
              ? place
              : r.number(place, channels,
                         pass == ConvPass::Forward ? &WindowAxis::output : &WindowAxis::input);
      double sum = (r.*formula)(index);
      if (terms > 1) sum *= r.trial.at(epilogue.scale, index % channels);
      if (terms > 2) sum += r.trial.at(epilogue.addend, place);
      if (terms > 0) sum = std::max(sum + r.trial.at(epilogue.bias, index % channels), 0.0);
      return terms > 2 ? std::min(sum, ceiling) : sum;
    });
  };
  if (pass == ConvPass::Forward) r.y = output(y_size, &Reference::forward);
  if (pass == ConvPass::InputGrad) r.x = output(x_size, &Reference::input_grad);
  if (pass == ConvPass::WeightGrad) r.w = output(w_size, &Reference::weight_grad);
  trial.flops = 2.0 * y_size * r.taps * r.inputs;
  trial.tolerance = layer.dtype == DType::Float64 ? 1e-13 : 5e-5;
  trial.compile(ConvStep{pass, layer.dtype, g, r.x, r.w, r.y, epilogue, false, terms > 1, layer.row_major,
                         layer.density});
}

void add_passes(std::vector<Case>& cases, const std::string& label, const Layer& layer) {
  const ConvGeometry& g = layer.geometry;
  std::string name = text("conv ", label, " ", g.batch, "*", g.in_channels, ">", g.out_channels);
  if (g.groups > 1) name += text("/", g.groups);
  std::string previous;
  for (const WindowAxis& a : g.axes) {
    const auto axis = text(" ", a.input, "k", a.kernel, "s", a.stride, "p", a.padding,
                           a.dilation > 1 ? text("d", a.dilation) : "");
    if (a.input * a.kernel * a.output > 1 && axis != previous) name += axis;
    previous = axis;
  }
  if (layer.dtype == DType::Float64) name += " float64";
  for (auto [pass, suffix] :
       {std::pair{ConvPass::Forward, " y"}, {ConvPass::InputGrad, " dx"}, {ConvPass::WeightGrad, " dw"}})
    cases.push_back({name + suffix, [layer, pass = pass](Trial& trial) { set_up(trial, layer, pass); }});
}

WindowAxis window(int64_t input, int64_t kernel, int64_t stride, int64_t padding, int64_t dilation = 1) {
  return {input,   (input + 2 * padding - (kernel - 1) * dilation - 1) / stride + 1, kernel, stride, padding,
          dilation};
}

void add_network_layers(std::vector<Case>& cases) {
  struct Square {
    const char* label;
    int64_t batch, inputs, outputs, size, kernel = 3, stride = 1, padding = 1, groups = 1, dilation = 1;
  };
  constexpr Square layers[] = {{"lenet", 64, 1, 6, 28, 5, 1, 2},
                               {"lenet", 64, 6, 16, 14, 5, 1, 0},
                               {"convnet", 128, 1, 32, 28},
                               {"convnet", 128, 32, 32, 28},
                               {"convnet", 128, 32, 64, 14},
                               {"convnet", 128, 64, 64, 14},
                               {"resnet20", 128, 3, 16, 32},
                               {"resnet20", 128, 16, 16, 32},
                               {"resnet20", 128, 16, 32, 32, 3, 2},
                               {"resnet20", 128, 16, 32, 32, 1, 2, 0},
                               {"resnet20", 128, 32, 32, 16},
                               {"resnet20", 128, 32, 64, 16, 3, 2},
                               {"resnet20", 128, 64, 64, 8},
                               {"resnet9", 64, 3, 64, 32},
                               {"resnet9", 64, 64, 128, 32},
                               {"resnet9", 64, 128, 128, 16},
                               {"resnet9", 64, 128, 256, 16},
                               {"resnet9", 64, 256, 512, 8},
                               {"resnet9", 64, 512, 512, 4},
                               {"dcgan", 64, 3, 64, 32, 4, 2},
                               {"dcgan", 64, 64, 128, 16, 4, 2},
                               {"dcgan", 64, 128, 256, 8, 4, 2},
                               {"dcgan", 64, 256, 1, 4, 4, 1, 0},
                               {"dcgan", 64, 256, 100, 4, 4, 1, 0},
                               {"imagenet", 1, 3, 64, 224, 7, 2, 3},
                               {"imagenet", 32, 32, 32, 112},
                               {"imagenet", 1, 64, 64, 56},
                               {"imagenet", 1, 256, 256, 14},
                               {"imagenet", 1, 512, 512, 7},
                               {"imagenet", 16, 256, 64, 56, 1, 1, 0},
                               {"imagenet", 16, 512, 2048, 7, 1, 1, 0},
                               {"imagenet", 16, 128, 256, 28, 3, 2},
                               {"grouped", 16, 576, 576, 14, 3, 1, 1, 576},
                               {"grouped", 16, 96, 96, 56, 3, 2, 1, 96},
                               {"grouped", 16, 128, 128, 28, 3, 1, 1, 32},
                               {"grouped", 16, 96, 96, 28, 7, 1, 3, 96},
                               {"large", 16, 64, 192, 27, 5, 1, 2},
                               {"large", 16, 32, 32, 28, 7, 1, 3},
                               {"dilated", 4, 128, 128, 33, 3, 1, 2, 1, 2},
                               {"dilated", 2, 256, 64, 33, 3, 1, 12, 1, 12},
                               {"narrow", 4, 64, 3, 64},
                               {"narrow", 4, 3, 3, 128, 5, 1, 2},
                               {"narrow", 1, 1, 1, 512, 7, 1, 3},
                               {"tiny", 64, 256, 256, 2}};
  for (const Square& s : layers) {
    const WindowAxis axis = window(s.size, s.kernel, s.stride, s.padding, s.dilation);
    add_passes(cases, s.label, {{s.batch, s.inputs, s.outputs, s.groups, {{}, axis, axis}}});
  }
  for (int64_t kernel : {3, 9})
    add_passes(cases, "signal", {{16, 64, 64, 1, {{}, {}, window(1000, kernel, 1, kernel / 2)}}});
}

void add_random_layers(std::vector<Case>& cases) {
  std::minstd_rand random;
  const auto one_of = [&](std::initializer_list<int64_t> values) {
    return values.begin()[random() % values.size()];
  };
  const auto any_window = [&](int64_t longest) {
    const int64_t kernel = one_of({1, 2, 3, 3, 4, 5}), stride = one_of({1, 1, 1, 2, 2, 3, 6});
    const int64_t dilation = one_of({1, 1, 1, 1, 2, 3, 9}), padding = one_of({0, 0, 1, 2, kernel + 1});
    const int64_t shortest = std::max<int64_t>((kernel - 1) * dilation + 1 - 2 * padding, 1);
    return window(shortest + random() % longest, kernel, stride, padding, dilation);
  };
  for (int i = 0; i < 200; ++i) {
    const int64_t axes = one_of({1, 2, 2, 2, 3}), groups = one_of({1, 1, 1, 2, 19, 70});
    const auto channels = [&] {
      return groups * (groups > 2 ? one_of({1, 1, 1, 2}) : one_of({1, 3, 6, 8, 16, 21, 67}));
    };
    ConvGeometry g{one_of({1, 2, 5}), channels(), channels(), groups};
    for (int axis = kSpatialAxes - axes; axis < kSpatialAxes; ++axis)
      g.axes[axis] = any_window(axes == 1 ? 1200 : axes == 2 ? 24 : 4);
    add_passes(cases, "random", {g, i % 4, i % 5 ? DType::Float32 : DType::Float64});
  }
  // Wide enough for Winograd.
  for (int i = 0; i < 60; ++i) {
    const int64_t groups = one_of({1, 1, 1, 2}), stride = one_of({1, 1, 2}),
                  kernel = stride == 1 ? one_of({2, 3, 3, 3, 4, 5, 7}) : one_of({3, 3, 4, 5, 7});
    const auto channels = [&] { return groups * one_of({3, 16, 29, 32, 48, 75, 150}); };
    const auto axis = [&] {
      const int64_t dilation = one_of({1, 1, 1, 1, 2, 3});
      return window(kernel * dilation + random() % 14, kernel, stride, one_of({0, 1, 1, 2}), dilation);
    };
    const ConvGeometry g{one_of({1, 3, 11}),
                         channels(),
                         channels(),
                         groups,
                         {i % 7 ? WindowAxis{} : window(3, 3, 1, 1), axis(), axis()}};
    add_passes(cases, "wide", {g, i % 4});
  }
  // Behind a max pool.
  for (int i = 0; i < 40; ++i) {
    ConvGeometry g{one_of({1, 3, 9}), one_of({1, 3, 6, 16, 21, 67, 130}), one_of({5, 16, 21, 70, 150}), 1};
    for (int axis = i % 5 ? 1 : 0; axis < kSpatialAxes; ++axis)
      g.axes[axis] = i % 2 ? any_window(axis ? 20 : 2)
                           : window(5 + random() % (axis ? 16 : 2), one_of({3, 5}), 1, i % 3);
    add_passes(cases, "pooled", {.geometry = g, .density = 0.03});
  }
  // Behind a ReLU.
  for (int i = 0; i < 16; ++i) {
    const auto channels = [&] { return one_of({64, 77, 130, 1100}); };
    const WindowAxis axis = window(one_of({7, 10, 13}), 1, 1, 0);
    add_passes(cases, "gated",
               {.geometry = {one_of({1, 3}), channels(), channels(), 1, {{}, axis, axis}},
                .terms = i % 4,
                .density = 0.1});
  }
  // Filters along one axis, which is the height in every third.
  for (int i = 0; i < 30; ++i) {
    const int64_t kernel = one_of({2, 3, 4, 5, 7, 9, 15}), dilation = one_of({1, 1, 1, 4});
    ConvGeometry g{one_of({1, 3}), one_of({21, 32, 70}), one_of({24, 43, 64}), 1};
    g.axes[2] = window(kernel * dilation + random() % 90, kernel, one_of({1, 1, 2}), one_of({0, kernel / 2}),
                       dilation);
    if (i % 3 == 0) g.axes[1] = std::exchange(g.axes[2], window(5, 1, 1, 0));
    add_passes(cases, "line", {g, i % 4});
  }
  // Several groups to a vector.
  for (int i = 0; i < 40; ++i) {
    const int64_t groups = one_of({3, 8, 19, 150}), channels = groups * one_of({1, 1, 2, 4, 8});
    const auto axis = [&](int64_t longest) {
      const int64_t kernel = one_of({1, 3, 3, 5, 7}), dilation = one_of({1, 1, 2, 3});
      return window(kernel * dilation + random() % longest, kernel, one_of({1, 1, 2}), one_of({0, 1, 4}),
                    dilation);
    };
    add_passes(cases, "depthwise",
               {{one_of({1, 2}), channels, channels * (i % 6 ? 1 : 3), groups, {{}, axis(4), axis(30)}},
                i % 4,
                i % 5 ? DType::Float32 : DType::Float64});
  }
  // Depthwise, with less than a vector in all.
  for (int i = 0; i < 30; ++i) {
    const int64_t channels = 1 + i % 7;
    add_passes(
        cases, "flat",
        {{one_of({1, 3}), channels, channels, channels, {{}, any_window(20), any_window(150)}}, i % 4});
  }
  // Narrow enough for planes, or for an image in each lane.
  for (int i = 0; i < 60; ++i) {
    const int64_t groups = one_of({1, 1, 1, 3});
    const auto channels = [&] { return groups * one_of({1, 1, 2, 3, 4, 5, 6, 11, 40}); };
    const auto axis = [&] {
      return window(13 + random() % 25, one_of({1, 3, 4, 5, 7}), 1, one_of({0, 1, 2, 8}),
                    one_of({1, 1, 1, 1, 2}));
    };
    add_passes(cases, "narrow",
               {{one_of({1, 4, 8, 19}),
                 channels(),
                 channels(),
                 groups,
                 {i % 9 ? WindowAxis{} : window(3, 3, 1, 1), axis(), axis()}},
                i % 4});
  }
  // Windows, or taps, so far apart that nothing may be sized by the gaps.
  for (const WindowAxis& axis : {window(9, 3, 1'000'000'000, 1), window(9, 3, 1, 1'000'000, 1'000'000)})
    for (int64_t channels : {3, 16})
      add_passes(cases, "sparse", {{2, channels, channels, 1, {{}, axis, axis}}});
  for (int64_t channels : {1, 16}) {
    const WindowAxis axis = window(256, 3, 1, 1);
    add_passes(cases, "long",
               {.geometry = {32 / channels, channels, channels, 1, {{}, axis, axis}}, .constant = true});
  }
}

/// Strided ones are small enough for their input gradients to have a row-major algorithm.
void add_row_major_layers(std::vector<Case>& cases) {
  std::minstd_rand random;
  const auto one_of = [&](std::initializer_list<int64_t> values) {
    return values.begin()[random() % values.size()];
  };
  for (int i = 0; i < 150; ++i) {
    const bool is_depthwise = i % 3 == 0;
    const int64_t axes = one_of({1, 2, 2, 2, 3}),
                  groups = is_depthwise ? one_of({1, 5, 19}) : one_of({1, 1, 1, 3});
    const int64_t kernel = one_of({1, 1, 2, 3, 3, 5, 7}), stride = one_of({1, 1, 1, 2, 2, 3});
    const auto channels = [&] {
      return groups * (is_depthwise ? 1 : one_of({1, 2, 3, 7, 13, 20, kernel == 1 ? 150 : 4}));
    };
    ConvGeometry g{one_of({1, 2, 19}), channels(), channels() * (i % 15 ? 1 : 2), groups};
    for (int axis = kSpatialAxes - axes; axis < kSpatialAxes; ++axis) {
      const int64_t dilation = axes < 3 ? one_of({1, 1, 1, 1, 2}) : 1;
      const int64_t longest = axes == 1 ? 700 : axes == 3 && (axis < 2 || stride > 1) ? 3 : one_of({6, 40});
      g.axes[axis] = window(kernel * dilation + 2 + random() % longest, kernel, stride,
                            one_of({0, kernel / 2, kernel / 2, 2}), dilation);
    }
    add_passes(cases, "row-major", {.geometry = g, .terms = i % 4, .row_major = true});
  }
  const WindowAxis axis = window(256, 3, 1, 1);
  add_passes(cases, "row-major long",
             {.geometry = {32, 1, 1, 1, {{}, axis, axis}}, .constant = true, .row_major = true});
}

}  // namespace

void add_conv_cases(Cases& cases) {
  add_network_layers(cases.timed);
  add_random_layers(cases.awkward);
  add_row_major_layers(cases.awkward);
}

}  // namespace fl::bench
