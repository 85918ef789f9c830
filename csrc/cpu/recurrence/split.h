// How a recurrent layer's pass is cut: into groups of sequences, and into bands of units.
//
// Sequences are independent, so threads can take a few each from the first time to the last, and never meet.
// But each then reads all of the weight at every turn. They may instead take a few bands each, and meet after
// every turn.
#pragma once

#include "cpu/matmul/panel.h"
#include "cpu/threads.h"
#include "graph/routines/recurrence.h"

namespace fl::cpu::FUSELET_ISA {

template <class T>
class RecurrenceSplit {
 public:
  RecurrenceSplit(const RecurrenceAttributes& layer, int available)
      : layer_(layer), unit_bytes_(gates_of(layer.cell) * (layer.units + layer.features) * sizeof(T)) {
    const int useful = useful_threads(available, turn_cycles(layer.batch, layer.units) * layer.times);
    threads = std::min<int64_t>(useful, layer.batch);
    groups = std::min(round_up(ceil_div(layer.batch, kMostRows), threads), layer.batch);
    double best = turn_cycles(ceil_div(layer.batch, threads), layer.units);
    int64_t own_units = round_up(layer.units, kLine);
    for (int across = 2; across <= std::min<int64_t>(useful, ceil_div(layer.units, kLine)); ++across) {
      const int64_t down = std::min<int64_t>(useful / across, layer.batch),
                    rows = ceil_div(layer.batch, down);
      const int64_t units = round_up(ceil_div(layer.units, across), kLine);
      const double cycles = turn_cycles(rows, units) + meeting_cycles(rows, across * down);
      if (cycles >= best) continue;
      best = cycles, own_units = units, groups = down, meets = true;
      threads = ceil_div(layer.units, units) * down;
    }
    // A band's weight stays in L2 while the rows pass over it. A row or two read it only once, and need it
    // wide.
    const bool read_once = ceil_div(layer.batch, groups) <= 2;
    const int64_t cached =
        read_once || stays_in_cache(own_units) ? kMostBandUnits : kLevel2Bytes / 2 / unit_bytes_;
    const int64_t grain = layer.backward ? kTileColumns<T> : kLine;
    band_units = std::min(own_units, even_block(own_units, std::min(cached, kMostBandUnits), grain));
    thread_units = own_units;
  }

  int threads;
  bool meets = false;
  int64_t groups;
  int64_t thread_units, band_units;  ///< In whole cache lines.

 private:
  static constexpr int64_t kLine = kCacheLine / sizeof(T), kMostRows = 96, kMostBandUnits = 128;

  /// Whether a thread's share of the weight is still in L2 at the next turn.
  bool stays_in_cache(int64_t units) const { return units * unit_bytes_ <= kLevel2Bytes * 5 / 8; }

  double turn_cycles(int64_t rows, int64_t units) const {
    constexpr double kFormulaCycles = 12;
    const int64_t gates = gates_of(layer_.cell);
    const double products =
        rows * (layer_.units + layer_.features) *
        (layer_.backward ? gates * cycles_per_step<T>(units) : cycles_per_step<T>(gates * units));
    const double reading = units * unit_bytes_ / (stays_in_cache(units) ? 24.0 : 14.0);
    return std::max(products, reading) + 0.2 * std::min(products, reading) +
           kFormulaCycles * rows * gates * ceil_div(units, kLanes<T>);
  }

  /// The barrier, and fetching the state that the other threads have written.
  double meeting_cycles(int64_t rows, int64_t count) const {
    const int64_t lines =
        rows * (layer_.backward ? gates_of(layer_.cell) : 1) * ceil_div(layer_.units, kLine);
    return 1500 + 250 * count + 12 * lines;
  }

  const RecurrenceAttributes layer_;
  const int64_t unit_bytes_;  ///< Of the weight.
};

}  // namespace fl::cpu::FUSELET_ISA
