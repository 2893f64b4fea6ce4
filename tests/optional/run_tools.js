// Usage: node run_tools.js BASE_URL PROMPT plain|streamed. Prints the steps that ran, and the answer.
import OpenAI from "openai";
import { z } from "zod";

const [baseURL, content, how] = process.argv.slice(2);
const steps = [];
const step = {
  name: "do_step",
  description: "Do one step.",
  parameters: { type: "object", properties: { number: { type: "integer" } }, required: ["number"] },
  parse: (text) => z.object({ number: z.number().int() }).parse(JSON.parse(text)),
  function: ({ number }) => steps.push(number) && "step done",
};
const runner = new OpenAI({ baseURL, apiKey: "k", maxRetries: 0 }).chat.completions.runTools({
  model: "m",
  messages: [{ role: "user", content }],
  tools: [{ type: "function", function: step }],
  stream: how === "streamed",
});
console.log(JSON.stringify([steps, await runner.finalContent().catch((error) => error.name)]));
