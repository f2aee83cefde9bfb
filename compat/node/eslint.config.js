const js = require('@eslint/js');
const globals = require('globals');

const inBrowser = ['crates/web/assets/*.js'];

module.exports = [
  js.configs.recommended,
  { ignores: inBrowser, languageOptions: { sourceType: 'commonjs', globals: globals.node } },
  { files: inBrowser, languageOptions: { sourceType: 'script', globals: globals.browser } },
];
