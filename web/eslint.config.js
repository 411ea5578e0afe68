import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default defineConfig(
  js.configs.recommended,
  { rules: { eqeqeq: "error", "max-lines": ["error", 250] } },
  { files: ["**/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  {
    files: ["src/**/*.ts"],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message: "Names stay text." }))],
    },
  },
);
