// `kernels.roll_out` without derivatives, for one program and one scheme that are known to the
// compiler. Every loop but those over time unrolls, so that a run lives in its thread's registers.
// unrolled.py puts before this SIZE, INPUTS, PARAMETERS, STAGES, IS_MAP, ORDER, TABLEAU, ERROR and
// add_field(parameters, inputs, time, point, out).

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

struct Run {
    double parameters[PARAMETERS + 1], tolerance[SIZE], radius[SIZE];
    double state[SIZE], first_slope[SIZE];
    double wanted, steps_left;  // the next step's length, and how many more are allowed
    bool knows_slope;
};

__device__ __forceinline__ bool has_escaped(const Run& run) {
    bool escaped = false;
    EACH(i, SIZE) escaped |= !(fabs(run.state[i]) < run.radius[i]);
    return escaped;
}

// Takes the step if its error allows, and says whether it did.
__device__ __forceinline__ bool try_step(Run& run, const double* held, double time, double step) {
    const double tableau[STAGES][STAGES] = TABLEAU, error_weights[STAGES] = ERROR;
    double slopes[STAGES][SIZE] = {}, point[SIZE];
    if (!run.knows_slope) {
        EACH(i, SIZE) run.first_slope[i] = 0.0;
        add_field(run.parameters, held, time, run.state, run.first_slope);
        run.knows_slope = true;
    }
    EACH(i, SIZE) slopes[0][i] = run.first_slope[i];
    EACH(stage, STAGES) if (stage > 0) {
        double offset = 0.0;
        EACH(i, SIZE) point[i] = run.state[i];
        EACH(earlier, STAGES) if (earlier < stage && tableau[stage][earlier] != 0.0) {
            const double factor = step * tableau[stage][earlier];
            offset += factor;
            EACH(i, SIZE) point[i] += factor * slopes[earlier][i];
        }
        add_field(run.parameters, held, time + offset, point, slopes[stage]);
    }
    double excess = 1e-10;
    EACH(i, SIZE) {
        double error = 0.0;
        EACH(stage, STAGES) error += error_weights[stage] * slopes[stage][i];
        const double share = fabs(step * error) * (1.0 / run.tolerance[i]);
        excess = fmax(excess, share < 1e10 ? share : 1e10);
    }
    // A step's length needs no more than single precision, whose power is many times quicker.
    const double growth = 0.9f * powf(float(excess), -1.0f / ORDER);
    run.wanted = step * (excess < 0.01 ? 2.0 : fmax(0.2, growth));
    if (excess > 1.0) return false;
    EACH(i, SIZE) run.state[i] = point[i], run.first_slope[i] = slopes[STAGES - 1][i];
    return true;
}

// From one sample to the next. False if the run has diverged.
__device__ __forceinline__ bool advance(Run& run, const double* held, double time, double next) {
    if (IS_MAP) {
        double point[SIZE];
        EACH(i, SIZE) point[i] = run.state[i];
        add_field(run.parameters, held, time, point, run.state);
        return !has_escaped(run);
    }
    if (INPUTS) run.knows_slope = false;
    for (double remaining = next - time; remaining > 0.0;) {
        if (--run.steps_left < 0.0) return false;
        const double step =
            run.wanted >= remaining ? remaining : remaining / ceil(remaining / run.wanted);
        if (!try_step(run, held, time, step)) continue;
        time += step, remaining -= step;
        if (has_escaped(run)) return false;
    }
    return true;
}

// One thread for each run. The arrays are those of `kernels.roll_out_jobs`, contiguous.
extern "C" __global__ void roll_out(
    long long runs, const double* parameters, const double* starts, const long long* spans,
    const double* times, const double* inputs, const long long* places,
    const double* tolerance, long long tolerances, const double* radius, long long radii,
    double budget, double* out
) {
    const long long own = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (own >= runs) return;
    const long long first = spans[4 * own], samples = spans[4 * own + 1], model = spans[4 * own + 3];
    Run run;
    EACH(k, PARAMETERS) run.parameters[k] = parameters[model * PARAMETERS + k];
    EACH(i, SIZE) {
        run.state[i] = starts[own * SIZE + i];
        run.tolerance[i] = tolerance[model % tolerances * SIZE + i];
        run.radius[i] = radius[model % radii * SIZE + i];
    }
    run.wanted = 1e300, run.steps_left = budget * (samples + 8), run.knows_slope = false;
    double* row = out + spans[4 * own + 2] * SIZE;
    const double* end = row + (places[first + samples] - places[first]) * SIZE;
    for (long long sample = first; row < end; sample++) {
        if (places[sample + 1] > places[sample]) EACH(i, SIZE) *row++ = run.state[i];
        if (row == end) break;
        if (!advance(run, inputs + sample * INPUTS, times[sample], times[sample + 1])) break;
    }
    while (row < end) *row++ = nan("");
}
