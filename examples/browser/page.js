const [ROWS, STEPS, CELLS] = [64, 200, 80];
const COLOURS = [[33, 102, 172], [214, 96, 27]];
const element = (id) => document.getElementById(id);
const show = (text) => (element("status").textContent = text);
export const losses = [];

// Points that fill a disc (label 1) and a ring around it (label 0) evenly. Batch 0 is held out.
export function batch(number, rows = ROWS) {
  const [points, labels] = [[], []];
  for (let i = number * 1000; labels.length < rows; i++) {
    const [label, share, angle] = [i % 2, (i * 0.7548777) % 1, i * 2.3999632];
    const radius = label ? 0.45 * Math.sqrt(share) : 0.6 + 0.35 * share;
    points.push([radius * Math.cos(angle), radius * Math.sin(angle)]);
    labels.push(label);
  }
  return { points, labels };
}

// For each point, the probability of label 1.
async function predict(model, points) {
  const { data } = (await model.predict(points)).logits;
  return points.map((_, i) => 1 / (1 + Math.exp(data[2 * i] - data[2 * i + 1])));
}

async function drawPredictions(model) {
  const pen = element("map").getContext("2d");
  const [side, heldOut] = [pen.canvas.width, batch(0, 200)];
  const centre = (cell) => (2 * cell + 1) / CELLS - 1;
  const grid = Array.from({ length: CELLS ** 2 }, (_, i) => [centre(i % CELLS), centre(Math.floor(i / CELLS))]);
  const [shades, guesses] = [await predict(model, grid), await predict(model, heldOut.points)];
  pen.clearRect(0, 0, side, side);
  shades.forEach((p, i) => {
    pen.fillStyle = `rgba(${COLOURS[Number(p > 0.5)]}, ${0.6 * Math.abs(p - 0.5)})`;
    pen.fillRect(((i % CELLS) * side) / CELLS, (Math.floor(i / CELLS) * side) / CELLS, side / CELLS, side / CELLS);
  });
  heldOut.points.forEach(([x, y], i) => {
    pen.fillStyle = `rgb(${COLOURS[heldOut.labels[i]]})`;
    pen.beginPath();
    pen.arc(((x + 1) * side) / 2, ((y + 1) * side) / 2, 6, 0, 2 * Math.PI);
    pen.fill();
  });
  const right = guesses.filter((p, i) => Number(p > 0.5) === heldOut.labels[i]).length;
  element("accuracy").textContent = `${Math.round((100 * right) / guesses.length)}% right.`;
}

function drawLosses() {
  const pen = element("losses").getContext("2d");
  const [side, margin] = [pen.canvas.width, 70];
  const [top, count] = [Math.max(1, ...losses), Math.max(STEPS, losses.length)];
  const at = (step, loss) => [margin + (step / count) * (side - 1.5 * margin), side - margin - (loss / top) * (side - 1.5 * margin)];
  const line = (points, colour) => {
    Object.assign(pen, { strokeStyle: colour, lineWidth: 3 }).beginPath();
    points.forEach((point) => pen.lineTo(...at(...point)));
    pen.stroke();
  };
  pen.clearRect(0, 0, side, side);
  line([[0, top], [0, 0], [count, 0]], "#c9ced6");
  line([...losses.entries()], `rgb(${COLOURS[0]})`);
  Object.assign(pen, { font: "24px system-ui", textAlign: "right", fillStyle: "#4a5464" });
  for (const loss of [0, top]) pen.fillText(loss.toFixed(1), margin - 10, at(0, loss)[1] + 8);
  pen.fillText(`${count} steps`, at(count, 0)[0], side - margin + 36);
}

async function train(model) {
  for (let i = 1; i <= STEPS; i++) {
    const { loss } = await model.step(batch(losses.length + 1));
    losses.push(loss.data[0]);
    if (i % 5 === 0) {
      show(`Step ${losses.length}: the loss is ${losses.at(-1).toFixed(4)}.`);
      drawLosses();
      await drawPredictions(model);
      await new Promise((resolve) => setTimeout(resolve)); // lets the page repaint
    }
  }
}

async function reset(model) {
  await model.reset();
  losses.length = 0;
  drawLosses();
  await drawPredictions(model);
  show("Ready.");
}

async function download(model) {
  const href = URL.createObjectURL(new Blob([await model.save()]));
  Object.assign(document.createElement("a"), { href, download: "checkpoint.safetensors" }).click();
  URL.revokeObjectURL(href);
}

// The buttons rest while `work` runs.
async function busy(work) {
  const enable = (is) => document.querySelectorAll("button").forEach((button) => (button.disabled = !is));
  enable(false);
  await work().catch((error) => show(error.message));
  enable(true);
}

try {
  const { load } = await import("./bundle/loader.mjs");
  const model = await load("bundle");
  for (const action of [train, reset, download]) element(action.name).onclick = () => busy(() => action(model));
  await busy(() => reset(model));
} catch (error) {
  show(`The model did not load. Run "npm install" and "python ship.py" first. (${error.message})`);
}
