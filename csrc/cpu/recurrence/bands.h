// A recurrent layer's units in bands, and its weights packed band by band.
#pragma once

#include <vector>

#include "cpu/kept.h"
#include "cpu/matmul/delivery.h"
#include "cpu/recurrence/split.h"

namespace fl::cpu::FUSELET_ISA {

/// Its columns are its units, padded to `width`: in the forward pass, for one gate after another.
struct Band {
  int64_t unit, units, width, columns;
  Range panels;  ///< Of a packed weight.
};

/// The right factor of a layer's products.
template <class T>
struct PackedWeight {
  int64_t depth;
  const T* data = nullptr;

  int64_t panel_step() const { return depth * kTileColumns<T> + kCacheLine / sizeof(T); }
  const T* of(const Band& band) const { return data + band.panels.begin * panel_step(); }
};

template <class T>
class Bands {
 public:
  Bands(const RecurrenceAttributes& layer, const RecurrenceSplit<T>& split) : layer_(layer), split_(split) {
    for (int64_t first = 0; first < layer.units; first += split.thread_units) {
      const int64_t end = std::min(first + split.thread_units, layer.units);
      for (int64_t unit = first; unit < end; unit += split.band_units) {
        const int64_t units = std::min(split.band_units, end - unit), width = round_up(units, kLanes<T>);
        const int64_t columns = layer.backward ? width : gates_of(layer.cell) * width;
        bands_.push_back(
            {unit, units, width, columns, {panels_, panels_ + ceil_div(columns, kTileColumns<T>)}});
        panels_ = bands_.back().panels.end;
      }
    }
  }

  /// Those in one run of `thread_units`.
  std::span<const Band> share(int64_t index) const {
    const size_t each = ceil_div(split_.thread_units, split_.band_units), first = index * each;
    return std::span(bands_).subspan(first, std::min(each, bands_.size() - first));
  }

  int64_t packed_size(int64_t depth) const {
    return depth > 0 ? panels_ * PackedWeight<T>{depth}.panel_step() : 0;
  }

  /// Packs a weight into `room`, unless it is kept.
  PackedWeight<T> packed(const Frame& frame, SlotId weight, int64_t depth, T* room) const {
    constexpr int64_t kTag = 'r';
    const int64_t gates = gates_of(layer_.cell), size = packed_size(depth);
    const auto fill = [&](T* to) {
      parallel_for(useful_threads(split_.threads, size / 2), bands_.size() * gates, [&](int64_t task, int) {
        pack_gate(frame.at<T>(weight), bands_[task / gates], task % gates, depth, to);
      });
    };
    const Shape form{
        kTag, gates, layer_.units, depth, layer_.backward, split_.thread_units, split_.band_units};
    if (const T* kept = kept_weights<T>(frame, weight, form, size, fill)) return {depth, kept};
    fill(room);
    return {depth, room};
  }

 private:
  void pack_gate(const T* weight, const Band& band, int64_t gate, int64_t depth, T* to) const {
    const int64_t units = layer_.units, panel_step = PackedWeight<T>{depth}.panel_step();
    Packing<T> panels{to + band.panels.begin * panel_step, kTileColumns<T>, panel_step};
    if (layer_.backward) {
      panels.data = panels.at(gate * units, 0);
      return Delivery<T>{{weight + gate * units * units + band.unit, units, 1}, units, band.units, panels}
          .pack();
    }
    for (int64_t j = 0; j < band.units; j += kLanes<T>)
      pack(weight + (gate * units + band.unit + j) * depth, 1, depth, depth,
           std::min<int64_t>(kLanes<T>, band.units - j), panels.at(0, gate * band.width + j),
           panels.row_step);
  }

  const RecurrenceAttributes layer_;
  const RecurrenceSplit<T> split_;
  std::vector<Band> bands_;
  int64_t panels_ = 0;
};

}  // namespace fl::cpu::FUSELET_ISA
