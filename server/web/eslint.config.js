import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["app/vendor"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.browser }, rules: { eqeqeq: "error" } },
  { files: ["scripts/**", "test/**"], languageOptions: { globals: globals.node } },
];
