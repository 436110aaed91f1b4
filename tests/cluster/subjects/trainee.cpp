// trainee SCENARIO FOLDER: trains a small model, and leaves what it saw in FOLDER.
#include <einloom/einloom.h>
#include <fmt/format.h>
#include <fmt/os.h>
#include <fmt/ranges.h>

#include <cmath>
#include <csignal>
#include <map>

namespace {

using namespace einloom;

// The mask gives shards different numbers of terms, and some of them none.
Loss masked_classifier(Trace& t, Tensor x, Tensor labels, Tensor mask) {
  Tensor hidden = tanh(linear(x, t.weight("hidden", {8, 4}, init::he)));
  return cross_entropy_loss(linear(hidden, t.weight("output", {3, 8}, init::he)), labels, mask);
}

Loss summed(Trace& t, Tensor x, Tensor labels, Tensor mask) {
  return sum_loss(cross_entropy(linear(x, t.weight("output", {3, 4}, init::he)), labels) * mask);
}

Loss with_added_terms(Trace& t, Tensor x, Tensor labels, Tensor mask) {
  Loss loss = masked_classifier(t, x, labels, mask);
  const Tensor squares = mean(pow(linear(x, t.weight("hidden", {8, 4}, init::he)), 2), 1);
  loss.value = loss.value + 0.1 * mean(squares) + 0.1 * mean_loss(squares, labels).value;
  return loss;
}

Loss with_state_and_dropout(Trace& t, Tensor x, Tensor labels, Tensor mask) {
  Tensor center = t.state("center", {4});
  t.update(center, 0.9 * center + 0.1 * mean(x, 0));
  return masked_classifier(t, dropout(x - center, 0.25), labels, mask);
}

// In batches of 7, the last has one example, so some processes get none.
Dataset examples() {
  constexpr int count = 36;
  std::vector<double> x(count * 4), labels(count), mask(count);
  for (int i = 0; i < count * 4; ++i) x[i] = (i * 37 % 17 - 8) / 8.0;
  for (int i = 0; i < count; ++i) {
    labels[i] = (x[4 * i] > 0) + (x[4 * i + 1] > 0);
    mask[i] = i % 5 < 3;
  }
  return Dataset({Array::of(DType::f32, {count, 4}, x), Array::of(DType::i32, {count}, labels),
                  Array::of(DType::f32, {count}, mask)});
}

struct Trainee {
  std::string folder;
  Weights weights{Device::open("reference"), {.seed = 1}};
  Dataset data = examples();
  std::vector<double> seen;

  Trainer trainer(Traced<Loss> loss = masked_classifier, TrainerOptions options = {}) const {
    return {std::move(loss), weights, SGD{.rate = 0.1, .momentum = 0.5}, std::move(options)};
  }
  FitOptions run(std::int64_t steps) const {
    return {.batch = 7,
            .steps = steps,
            .checkpoint = folder + "/run.gguf",
            .checkpoint_every = 2,
            .log = folder + "/log.csv"};
  }
  void see(const Array& array) { std::ranges::copy(array.values(), std::back_inserter(seen)); }
  void see(const Results& results) {
    seen.insert(seen.end(), {results.loss(), static_cast<double>(results.count())});
  }
};

void every_call(Trainee& self) {
  Trainer trainer = self.trainer(masked_classifier, {.clip_norm = 0.5});
  FitOptions options = self.run(20);
  options.validation = self.data.slice(0, 8);
  for (const EpochReport& report : trainer.fit(self.data, options)) {
    self.see(report.training);
    self.see(report.validation);
  }
  self.see(trainer.epoch(self.data, {.batch = 11, .physical_batch = 2}));
  self.see(trainer.accumulate(9, self.data.batch(0, 4)));
  self.see(trainer.accumulator("output"));
  trainer.save(self.folder + "/middle.gguf");
  self.see(trainer.accumulator("output"));
  trainer.load(self.folder + "/middle.gguf");
  self.see(trainer.accumulate(9, self.data.batch(4, 5)));
  const Results results = trainer.evaluate(self.data, {.batch = 7});
  self.see(results.predictions());
  self.seen.insert(self.seen.end(), {results.accuracy(), results.loss_uncertainty()});

  Weights others(self.weights.device());
  self.see(Trainer(summed, others, SGD{.rate = 0.05}).epoch(self.data, {.batch = 7}));
  self.see(others.get("output"));
  Trainer extended(with_added_terms, Weights(self.weights.device()), SGD{.rate = 0.05});
  self.see(extended.epoch(self.data, {.batch = 7, .physical_batch = 2}));
  self.see(extended.evaluate(self.data, {.batch = 7}));
  self.weights.save(self.folder + "/weights.gguf");
}

void lose_a_process(Trainee& self, void (*end)()) {
  FitOptions options = self.run(20);
  options.on_step = [&](const StepReport& report) {
    if (report.step == 9 && process_rank() == 1) end();
  };
  self.trainer().fit(self.data, options);
}

void stop_in_one_process(Trainee& self) {
  Trainer trainer = self.trainer();
  FitOptions options = self.run(20);
  options.stop = [&] { return process_rank() == process_count() - 1 && trainer.steps() == 3; };
  trainer.fit(self.data, options);
}

/// Each mistake must throw in every process, and leave the trainer usable.
void mistakes(Trainee& self) {
  const auto attempt = [](const auto& call) {
    try {
      call();
    } catch (const Error& error) {
      fmt::println("{}: {}", process_rank(), error.what());
    }
  };
  Trainer trainer = self.trainer();
  std::vector<Array> batch = self.data.batch(0, 6);
  trainer.step(batch);
  if (process_count() > 1) {
    attempt([&] { trainer.step(self.data.batch(process_rank(), 6)); });
    attempt([&] { process_rank() == 0 ? trainer.evaluate(batch) : trainer.step(batch); });
    const Weights own(self.weights.device(), {.seed = static_cast<std::uint64_t>(process_rank())});
    attempt([&] { Trainer(masked_classifier, own).step(batch); });
  }
  attempt([&] { trainer.save(self.folder + "/absent/file.gguf"); });
  std::vector<Array> spoiled = batch;
  spoiled[0].data<float>().back() = NAN;
  attempt([&] { trainer.step(spoiled); });
  trainer.accumulate(20, batch);
  attempt([&] { trainer.accumulate(20, spoiled); });
  if (process_count() == 1) trainer.reset({.optimizer = false});
  trainer.step(batch);
}

void separately(Trainee& self) {
  self.trainer(masked_classifier, {.data_parallel = false})
      .step(self.data.batch(6 * process_rank(), 6));
}

Tensor rms_prop(OptimizerStep& s) {
  Tensor& square = s.slot("square");
  square = 0.9 * square + 0.1 * s.gradient * s.gradient;
  return s.weight - s.rate * s.gradient / (sqrt(square) + 0.01);
}

/// Prints how many examples this process read in an epoch, and the errors that it gets.
void on_demand(Trainee& self) {
  int reads = 0;
  std::int64_t broken = -1, shift = 0;
  const auto read = [&](std::int64_t index) {
    ++reads;
    if (index == broken) throw std::runtime_error("no such file");
    const std::vector<Array> row = self.data.batch(index + shift, 1);
    return std::vector{row[0].reshaped({4}), row[1].reshaped({}), row[2].reshaped({})};
  };
  const Dataset data = Dataset::on_demand(self.data.size(), read);
  Trainer trainer(masked_classifier, self.weights,
                  CustomOptimizer{.name = "RMSprop", .update = rms_prop, .rate = 0.01});
  FitOptions options = self.run(20);
  options.validation = data.slice(0, 8);
  for (const EpochReport& report : trainer.fit(data, options)) self.see(report.validation);

  reads = 0;
  self.see(trainer.epoch(data, {.batch = 12, .physical_batch = 2}));
  fmt::println("{}: read {}", process_rank(), reads);

  const auto attempt = [&](const Dataset& flawed) {
    try {
      trainer.evaluate(flawed, {.batch = 6});
    } catch (const Error& error) {
      fmt::println("{}: {}", process_rank(), error.what());
    }
  };
  broken = 11;
  attempt(data);
  shift = process_rank();
  attempt(Dataset::on_demand(6, read));
}

const std::map<std::string, void (*)(Trainee&)> scenarios = {
    {"on-demand", on_demand},
    {"every-call", every_call},
    {"fit", [](Trainee& self) { self.trainer().fit(self.data, self.run(20)); }},
    {"fit-3", [](Trainee& self) { self.trainer().fit(self.data, self.run(3)); }},
    {"state",
     [](Trainee& self) { self.trainer(with_state_and_dropout).fit(self.data, self.run(20)); }},
    {"killed", [](Trainee& self) { lose_a_process(self, [] { std::raise(SIGKILL); }); }},
    {"exits", [](Trainee& self) { lose_a_process(self, [] { std::exit(0); }); }},
    {"stop", stop_in_one_process},
    {"mistakes", mistakes},
    {"separately", separately},
};

}  // namespace

int main(int /*argc*/, char** argv) try {
  Trainee trainee{argv[2]};
  scenarios.at(argv[1])(trainee);
  for (const std::string& name : trainee.weights.names()) trainee.see(trainee.weights.get(name));
  fmt::output_file(fmt::format("{}/seen.{}", trainee.folder, process_rank()))
      .print("{}", fmt::join(trainee.seen, " "));
} catch (const std::exception& error) {
  fmt::println(stderr, "{}", error.what());
  return 1;
}
