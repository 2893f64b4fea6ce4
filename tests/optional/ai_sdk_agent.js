// Usage: node ai_sdk_agent.js BASE_URL PROMPT plain|streamed. Prints the steps that ran, and the turns.
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, prompt, how] = process.argv.slice(2);
const steps = [];
let turns = 0;
const options = {
  model: createOpenAICompatible({ name: "local", baseURL, includeUsage: true })("m"),
  prompt,
  maxRetries: 0,
  stopWhen: stepCountIs(30),
  onStepFinish: () => turns++,
  onError: () => {},
  tools: {
    do_step: tool({
      inputSchema: z.object({ number: z.number().int() }),
      execute: async ({ number }) => steps.push(number) && "step done",
    }),
  },
};
try {
  await (how === "streamed" ? streamText(options).consumeStream() : generateText(options));
} catch {
  // A failed run still reports how far it got.
}
console.log(JSON.stringify([steps, turns]));
